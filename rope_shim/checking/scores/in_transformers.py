"""Builds a miniature in the installed transformers, and runs it for the right answers."""

from __future__ import annotations

import inspect
import json
import re
import sys
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from rope_shim.checking.causes.layer import on_axes
from rope_shim.checking.differences import Expectation, alternatives
from rope_shim.checking.read import spellings
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import layers
from rope_shim.checking.scores.layers import SILENT, TOWER, Expected, Layers
from rope_shim.checking.scores.transformers_recorder import Recorder
from rope_shim.core.errors import describe
from rope_shim.harness import stubs
from rope_shim.harness.stubs import replaced
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import Spec

IS_OLD = int(transformers.__version__.split(".")[0]) < 5
_DERIVED = ("_decay", "slope_rate")  # buffers that published checkpoints leave out
_WAY_OUT = re.compile(r"\.(o_proj|out_proj|o_b_proj|dense|c_proj|[wW]o)\.")


def model_class(document: Json) -> Any:
    """By its architecture, as vLLM goes. Kimi K2, for one, is a DeepSeek-V3 under another type."""
    names = document.get("architectures") or []
    for name in names if isinstance(names, list) else []:
        found = getattr(transformers, str(name), None)
        if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
            return found
    raise NotCompared(f"transformers {transformers.__version__} does not have this model")


def parse(document: Json) -> Any:
    """Transformers' config for the document, with what that version would misread put right."""
    config_class = model_class(document).config_class
    with _or_not_compared("read the config"):
        text = spellings.in_one_spelling(spellings.text_config(document))
        needs_new_key = not IS_OLD or "gemma3" in config_class.model_type  # 4's Phi-3 refuses it
        if "type" in (text.get("rope_scaling") or ()) and needs_new_key:
            text["rope_scaling"] = {
                "rope_type": text["rope_scaling"]["type"],
                **text["rope_scaling"],
            }
        nested = text.pop("rope_parameters", None) if IS_OLD else None
        document = {**spellings.with_text(document, text), "model_type": config_class.model_type}
        with tempfile.NamedTemporaryFile("w") as file:
            json.dump(document, file)
            file.flush()
            parsed = config_class.from_json_file(file.name)
        for section in (parsed, text_part(parsed)) if nested else ():
            for name, value in spellings.old_spelling(nested or {}).items():
                setattr(section, name, value)
        if not IS_OLD:
            _undo_own_faults(text_part(parsed), text)
    return parsed


def text_part(parsed: Any) -> Any:
    return getattr(parsed, "thinker_config", parsed).get_text_config()


def _undo_own_faults(parsed: Any, text: Json) -> None:
    """Where transformers 5 overwrites what the file says."""
    if parsed.model_type == "olmo3" and text.get("rope_theta") and not spellings.is_per_layer(text):
        parsed.rope_parameters["sliding_attention"]["rope_theta"] = text["rope_theta"]
    if parsed.model_type == "dbrx" and not text.get("rope_parameters"):
        parsed.rope_parameters["rope_theta"] = parsed.attn_config.rope_theta
    if parsed.model_type == "bamba" and text.get("partial_rotary_factor"):
        parsed.rope_parameters["partial_rotary_factor"] = text["partial_rotary_factor"]


class TransformersModel:
    def __init__(self, document: Json) -> None:
        parsed, built = parse(document), model_class(document)
        with _or_not_compared("build the model"), stubs.uninitialised():
            self._whole = built._from_config(
                parsed, attn_implementation="eager", torch_dtype=torch.float32
            ).eval()
        self._model = getattr(self._whole, "thinker", self._whole)
        self._give_weights()

    def reads(self, key: str) -> bool:
        """Whether the model's code, or its config's, so much as mentions this setting."""
        if (self._whole.config.model_type, key) == ("glm_moe_dsa", "indexer_rope_interleave"):
            return True  # it always does what the flag asks
        classes = {type(each) for each in (*self._model.modules(), text_part(self._whole.config))}
        homes = {each.__module__ for each in classes if ".models." in each.__module__}
        return any(key in inspect.getsource(sys.modules[home]) for home in homes)

    def save_weights(self, folder: Path) -> None:
        """Under the names of a published checkpoint."""
        state = {
            name: tensor
            for name, tensor in self._whole.state_dict().items()
            if not (TOWER.search(name) or SILENT.search(name) or name.endswith(_DERIVED))
        }
        with _or_not_compared("save the model"):
            self._whole.generation_config = transformers.GenerationConfig()
            self._whole.save_pretrained(folder, state_dict=state)

    def expect(self, specs: Mapping[str, Spec], positions: Sequence[int]) -> list[Expected]:
        """Its own reading of the config, then each set of deliberate differences."""
        axes = max((len(spec.get("mrope_section", ())) for spec in specs.values()), default=0)
        where = on_axes(positions, axes)
        scaled = [spec for spec in specs.values() if spec.kind != "default"]
        readings: Any = [((), None)]
        if len(scaled) == 1:
            readings = alternatives(Expectation(scaled[0], positions[-1] + 1))
        # Transformers 4 skips some settings. 5 never takes PhiMoE's long factors, nor `truncate`
        # from the settings of one type of layer.
        skips = IS_OLD or self._whole.config.model_type == "phimoe"
        skips |= len(specs) > 1 and not all(spec.get("truncate", True) for spec in scaled)
        found = []
        for ids, expectation in readings:
            ropes = [Expectation(spec, positions[-1] + 1) for spec in specs.values()]
            ropes = [expectation] * bool(expectation) + ropes
            with self._with_table(expectation if ids or skips else None):
                found.append(Expected(self._run(where), self._run(where * 0), ids, tuple(ropes)))
        return found

    def _give_weights(self) -> None:
        used = {name: each for name, each in self._whole.named_parameters() if _is_used(name)}
        layers.require_small(used.values())
        for name, weight in used.items():
            generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
            noise = torch.randn(weight.shape, generator=generator)
            if SILENT.search(name) or _WAY_OUT.search(name):
                noise.zero_()
            elif weight.ndim < 2:
                noise = noise / 10 + name.endswith(("weight", "scale", "scalar"))
            elif "embed" not in name:
                noise /= weight.shape[-1] ** 0.5
            weight.data = noise

    @contextmanager
    def _with_table(self, expectation: Expectation | None) -> Iterator[None]:
        """Gives each scaled rotary module the float64 reference's frequencies and gain."""
        with ExitStack() as stack:
            for module, prefix in self._scaled_tables() if expectation else ():
                assert expectation is not None
                spec, own = expectation.spec, getattr(module, f"{prefix}inv_freq")
                freqs = scaling.frequencies(spec, expectation.length or expectation.served)
                if freqs.shape != own.shape:
                    raise NotCompared("this transformers turns another width than the config says")
                fixed = dict.fromkeys(module.rope_type, "default") if prefix else "default"
                for name, value in (
                    (f"{prefix}inv_freq", freqs.float()),
                    (f"{prefix}attention_scaling", scaling.gain(spec)),
                    ("rope_type", fixed),
                ):
                    stack.callback(setattr, module, name, getattr(module, name, None))
                    setattr(module, name, value)
            yield

    def _scaled_tables(self) -> list[tuple[Any, str]]:
        tables = []
        for path, module in self._model.named_modules():
            kinds = getattr(module, "rope_type", "default")
            by_prefix = (
                {f"{k}_": v for k, v in kinds.items()} if type(kinds) is dict else {"": kinds}
            )
            tables += [
                (module, prefix)
                for prefix, kind in by_prefix.items()
                if kind != "default" and hasattr(module, f"{prefix}inv_freq") and _is_used(path)
            ]
        return tables

    def _run(self, where: torch.Tensor) -> Layers:
        ids = layers.token_ids(where.shape[-1])[None]
        recorder = Recorder(where if where.ndim == 1 else where[0])
        head = self._model.get_output_embeddings()
        with ExitStack() as stack, _or_not_compared("run the model"), torch.no_grad():
            stack.enter_context(recorder.following(self._model))
            if head is not None:
                stack.enter_context(replaced(head, "forward", lambda hidden: hidden))
            # Without a mask, transformers takes a jump in the positions for a new sequence.
            mask = torch.ones_like(ids)
            self._model(
                input_ids=ids,
                position_ids=where.unsqueeze(-2),
                attention_mask=mask,
                use_cache=False,
            )
        if not recorder.layers:
            raise NotCompared("no attention scores were seen in transformers")
        return recorder.layers


def _is_used(path: str) -> bool:
    return not TOWER.search(path)


@contextmanager
def _or_not_compared(step: str) -> Iterator[None]:
    try:
        yield
    except NotCompared:
        raise
    except Exception as error:
        raise NotCompared(f"transformers could not {step}: {describe(error)[:200]}") from error
