"""Builds a miniature in the installed transformers, and runs it for the right answers."""

from __future__ import annotations

import inspect
import json
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto.configuration_auto import config_class_to_model_type

from rope_shim.checking.causes.layer import on_axes
from rope_shim.checking.differences import Expectation
from rope_shim.checking.read import rope_settings, spellings
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import layers, readings
from rope_shim.checking.scores.layers import SILENT, TOWER, Expected, Layers
from rope_shim.checking.scores.readings import IS_OLD
from rope_shim.checking.scores.transformers_recorder import Recorder
from rope_shim.core.errors import describe
from rope_shim.harness import stubs
from rope_shim.harness.stubs import replaced
from rope_shim.probing.reference.scaling import Spec

_BETA = "llama_4_scaling_beta"
_DERIVED = ("_decay", "slope_rate")  # buffers that published checkpoints leave out
WAY_OUT = re.compile(r"\.(o_proj|out_proj|o_b_proj|dense|c_proj|[wW]o)\.")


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
    # Not the class's own `model_type`, which vLLM overwrites to serve Kimi K2 with it.
    model_type = config_class_to_model_type(config_class.__name__) or config_class.model_type
    with or_not_compared("read the config"):
        text = spellings.in_one_spelling(spellings.text_config(document))
        needs_new_key = not IS_OLD or "phi" not in model_type  # 4's Phi-3 refuses it
        if "type" in (text.get("rope_scaling") or ()) and needs_new_key:
            text["rope_scaling"] = {
                "rope_type": text["rope_scaling"]["type"],
                **text["rope_scaling"],
            }
        nested = text.pop("rope_parameters", None) if IS_OLD else None
        document = {**spellings.with_text(document, text), "model_type": model_type}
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


def build(document: Json, *, fused_attention: bool = False) -> Any:
    """In float32, with weights that hold nothing yet."""
    parsed, built = parse(document), model_class(document)
    attention = "sdpa" if fused_attention and built._supports_sdpa else "eager"
    with or_not_compared("build the model"), stubs.uninitialised():
        return built._from_config(
            parsed, attn_implementation=attention, torch_dtype=torch.float32
        ).eval()


def save(whole: Any, folder: Path, is_kept: Callable[[str], bool]) -> None:
    """Under the names of a published checkpoint."""
    state = whole.state_dict()
    state = {k: each for k, each in state.items() if is_kept(k) and not k.endswith(_DERIVED)}
    with or_not_compared("save the model"):
        whole.generation_config = transformers.GenerationConfig()
        whole.save_pretrained(folder, state_dict=state)


def unread(whole: Any, text: Json, specs: Mapping[str, Spec]) -> tuple[str, ...]:
    """A sentence for each rope setting that neither the model's code nor its config's mentions."""
    keys = rope_settings.other_rope_keys(text)
    keys += [_BETA] * any(spec.get(_BETA) for spec in specs.values())
    if whole.config.model_type == "glm_moe_dsa":  # it always does what that flag asks
        keys = [each for each in keys if each != "indexer_rope_interleave"]
    classes = {type(each) for each in (*whole.modules(), text_part(whole.config))}
    homes = [sys.modules[each.__module__] for each in classes if ".models." in each.__module__]
    return tuple(
        f"what {key} should do: transformers does not read it"
        for key in keys
        if not any(key in inspect.getsource(home) for home in homes)
    )


def seeded_noise(name: str, shape: Sequence[int]) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode())))


class TransformersModel:
    def __init__(self, document: Json) -> None:
        self.whole = build(document)
        self._model = getattr(self.whole, "thinker", self.whole)
        self._give_weights()

    def save_weights(self, folder: Path) -> None:
        save(self.whole, folder, lambda name: not (TOWER.search(name) or SILENT.search(name)))

    def expect(self, specs: Mapping[str, Spec], positions: Sequence[int]) -> list[Expected]:
        """Its own reading of the config, then each set of deliberate differences."""
        axes = max((len(spec.get("mrope_section", ())) for spec in specs.values()), default=0)
        where = on_axes(positions, axes or self._default_axes())
        found = []
        for ids, expectation in readings.of(specs, positions[-1] + 1):
            ropes = [Expectation(spec, positions[-1] + 1) for spec in specs.values()]
            ropes = [expectation, *ropes] if expectation else ropes
            with readings.applied(self.whole, specs, expectation, is_own=not ids):
                found.append(Expected(self._run(where), self._run(where * 0), ids, tuple(ropes)))
        return found

    def _default_axes(self) -> int:
        """A vision model has sections of its own, where its config has lost them."""
        if not getattr(self._model.config, "vision_config", None):
            return 0
        parts = (each for path, each in self._model.named_modules() if _is_used(path))
        return max(len(getattr(each, "mrope_section", None) or ()) for each in parts)

    def _give_weights(self) -> None:
        used = {name: each for name, each in self.whole.named_parameters() if _is_used(name)}
        layers.require_small(used.values())
        for name, weight in used.items():
            noise = seeded_noise(name, weight.shape)
            if SILENT.search(name) or WAY_OUT.search(name):
                noise.zero_()
            elif weight.ndim < 2:
                noise = noise / 10 + name.endswith(("weight", "scale", "scalar"))
            elif "embed" not in name:
                noise /= weight.shape[-1] ** 0.5
            weight.data = noise

    def _run(self, where: torch.Tensor) -> Layers:
        ids = layers.token_ids(where.shape[-1])[None]
        recorder = Recorder(where if where.ndim == 1 else where[0])
        head = self._model.get_output_embeddings()
        with ExitStack() as stack, or_not_compared("run the model"), torch.no_grad():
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
def or_not_compared(step: str) -> Iterator[None]:
    try:
        yield
    except NotCompared:
        raise
    except Exception as error:
        raise NotCompared(f"transformers could not {step}: {describe(error)[:200]}") from error
