"""Judges the ropes that a constructor built, where there are no attention scores to compare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rope_shim.checking.read import rope_settings, spellings
from rope_shim.checking.result import CRASH, LENGTH, TABLE, Fault, Result
from rope_shim.checking.table.one_rope import compare, why
from rope_shim.checking.table.transformers_rope import TransformersRope
from rope_shim.probing.reference.scaling import Spec

# These models are known not to pair dimensions as Llama does, though their configs do not say.
INTERLEAVED_MODELS = ("glm", "glm4", "ernie4_5")
# Their MRoPE gives the frequencies to the axes in a way of its own.
OWN_LAYOUT = ("Ernie4_5_VLRotaryEmbedding", "BailingMRotaryEmbedding")
_CHANGE_THE_TABLE = ("short_mscale", "long_mscale", "use_fope")


def judge_tables(
    ropes: Sequence[Any], specs: Mapping[str, Spec], text: spellings.Json, positions: list[int]
) -> Result:
    unknown = [*rope_settings.other_rope_keys(text)]
    unknown += [name for spec in specs.values() for name in _CHANGE_THE_TABLE if spec.get(name)]
    if unknown or not ropes:  # the reference would not know what the table should be
        what = f"what {', '.join(dict.fromkeys(unknown))} should do" if unknown else "any rope"
        return Result(unchecked=(what,))
    flags = (text[key] for key in ("rope_interleave", "original_rope") if key in text)
    neox = next((not each for each in flags), None)
    neox = False if text.get("model_type") in INTERLEAVED_MODELS else neox
    found, faults = {}, []
    for layer, spec in specs.items():
        pairs = [_with_its_spec(rope, layer, spec, neox) for rope in ropes]
        tried = [(compare(*pair, positions[-1] + 1, positions), pair) for pair in pairs]
        best, pair = min(tried, key=lambda each: (not each[0].right, each[0].worst))
        found[layer] = best
        if best.failure:
            faults.append(
                Fault(LENGTH if "out of" in best.failure else CRASH, best.failure, (layer,))
            )
        elif not best.right:
            faults.append(Fault(*why(*pair, positions), (layer,)))
    pairing = "which dimensions are paired: no config says, so vLLM's choice was taken"
    left_out = ["what the model does with its table", *([pairing] if neox is None else [])]
    unchecked = tuple(dict.fromkeys(_beyond_the_table(ropes, specs, text)))
    return Result(TABLE, found, tuple(faults), unchecked, tuple(left_out))


def _with_its_spec(rope: Any, layer: str, spec: Spec, neox: bool | None) -> tuple[Any, Spec]:
    spec = replace(spec, neox=getattr(rope, "is_neox_style", True) if neox is None else neox)
    if TransformersRope.fits(rope):
        rope = TransformersRope(rope, layer, spec.head_size, spec.neox)
    if type(rope).__name__ in OWN_LAYOUT:
        spec = spec.but(mrope_section=None)
    return rope, spec


def _beyond_the_table(
    ropes: Sequence[Any], specs: Mapping[str, Spec], text: spellings.Json
) -> Iterator[str]:
    if (extra := len(ropes) - len(specs)) > 0:
        yield f"{extra} more of the model's ropes, which the config does not describe"
    if len(specs) > 1:
        yield "which layer has which rope"
    if text.get("index_head_dim"):
        yield "the sparse indexer's rope"
    if any(type(rope).__name__ in OWN_LAYOUT for rope in ropes):
        yield "this model's own layout for image and video positions"
    for spec in specs.values():
        if spec.get("llama_4_scaling_beta"):
            yield "the query scale that llama_4_scaling_beta sets"
        if spec.get("mscale_all_dim") and text.get("qk_rope_head_dim"):
            yield "the softmax scale that mscale_all_dim sets"
