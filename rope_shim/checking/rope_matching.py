"""Matches the ropes that a config asks for with those that vLLM builds, and compares them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from rope_shim.checking import building, config, limits
from rope_shim.checking.compare import Comparison, compare, sample_positions
from rope_shim.checking.differences import DIFFERENCES
from rope_shim.checking.transformers_rope import TransformersRope
from rope_shim.probing.reference.scaling import Spec

SAMPLES = 128
# No config says how dimensions are paired. These models are known not to pair them as Llama does.
INTERLEAVED_MODELS = ("glm", "glm4", "ernie4_5")
# Their MRoPE gives the frequencies to the axes in a way of its own, so only text is compared.
OWN_LAYOUT = ("Ernie4_5_VLRotaryEmbedding", "BailingMRotaryEmbedding")
_BEYOND_THE_TABLE = ("llama_4_scaling_beta", "short_mscale", "long_mscale", "use_fope")


class RopeMatching:
    def __init__(self, vllm_config: Any, model_config: Any, text: config.Json) -> None:
        self._configs = vllm_config, model_config
        self._served = model_config.max_model_len
        limits.check_length(self._served)
        self._interleaved = text.get("model_type") in INTERLEAVED_MODELS
        self.not_checked: list[str] = []
        self._parsed = building.filled_in(model_config)
        self.specs = self._read(text, self._parsed)
        spread = (sample_positions(spec, self._served, SAMPLES) for spec in self.specs.values())
        self.positions = sorted(set().union(*spread))

    def run(self) -> dict[str, Comparison]:
        """Builds the model with the patches that are on at the moment."""
        if not self.specs:
            return {}
        built = building.from_model(*self._configs, self.positions)
        if not built.failure and (not built.ropes or (built.stopped and len(self.specs) > 1)):
            why = built.stopped or "it takes no rope from get_rope"
            self._skip(f"the model's own constructor ({why}); get_rope was called directly")
            parsed = self._read(self._parsed, self._parsed).values()
            specs = [replace(spec, neox=not self._interleaved) for spec in parsed]
            built = building.from_settings(*self._configs, specs, self.positions)
        elif built.stopped:
            self._skip(f"the model's constructor after its first rope ({built.stopped})")
        if built.failure or not built.ropes:
            return dict.fromkeys(
                self.specs, Comparison(False, failure=built.failure or built.stopped)
            )
        if (extra := len(built.ropes) - len(self.specs)) > 0:
            self._skip(f"{extra} more of the model's ropes, which the config does not describe")
        return {
            layer: self._nearest(built.ropes, layer, spec) for layer, spec in self.specs.items()
        }

    def report(
        self, stock: dict[str, Comparison], patched: dict[str, Comparison]
    ) -> list[dict[str, Any]]:
        return [
            {
                "layers": layer,
                "type": spec.kind + (" with MRoPE" if spec.axes else ""),
                "head_size": spec.head_size,
                "rotary_dim": spec.width,
                "stock": _as_json(stock[layer]),
                "patched": _as_json(patched[layer]),
            }
            for layer, spec in self.specs.items()
        ]

    def _read(self, text: config.Json, filled: config.Json) -> dict[str, Spec]:
        whole = {**filled, **{key: value for key, value in text.items() if value is not None}}
        specs = {}
        for layer, settings in config.read_ropes(text, filled).items():
            if whole.get("qk_rope_head_dim") and settings["rope_type"] == "yarn":
                settings["rope_type"] = "deepseek_yarn"
            head, width = config.read_shape(whole, layer, settings)
            if width != int(head * settings.get("partial_rotary_factor", 1)):
                settings["partial_rotary_factor"] = (width + 0.5) / head if width < head else 1
            if unread := [name for name in _BEYOND_THE_TABLE if settings.get(name)]:
                self._skip(f"what {' and '.join(unread)} should do")
                if unread != ["llama_4_scaling_beta"]:
                    continue
            specs[layer] = Spec(head, config.read_length(whole) or self._served, settings)
        if not specs and not self.not_checked:
            self._skip("any rope: the config has no rope settings")
        if whole.get("dual_chunk_attention_config"):
            self._skip("dual chunk attention, which was left off")
        if specs and not self._interleaved:
            self._skip("which dimensions are paired: no config says, so vLLM's choice was taken")
        return specs

    def _nearest(self, ropes: list[Any], layer: str, spec: Spec) -> Comparison:
        found = [self._compare(rope, layer, spec) for rope in ropes]
        return min(found, key=lambda each: (not each.right, each.worst))

    def _compare(self, rope: Any, layer: str, spec: Spec) -> Comparison:
        spec = replace(spec, neox=not self._interleaved and getattr(rope, "is_neox_style", True))
        if TransformersRope.fits(rope):
            self._skip("how transformers, which runs this model here, applies its cos and sin")
            rope = TransformersRope(rope, layer, spec.head_size, spec.neox)
        if type(rope).__name__ in OWN_LAYOUT:
            self._skip("this model's own layout for image and video positions")
            spec = spec.but(mrope_section=None)
        return compare(rope, spec, self._served, self.positions)

    def _skip(self, what: str) -> None:
        if what not in self.not_checked:
            self.not_checked.append(what)


def _as_json(found: Comparison) -> dict[str, Any]:
    return {
        "right": found.right,
        "worst_error": found.worst if found.errors else None,
        "failure": found.failure or None,
        "differences": {
            each.id: each.summary for each in DIFFERENCES if each.id in found.differences
        },
        "errors": found.errors,
    }
