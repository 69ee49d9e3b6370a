"""Builds the miniature's draft, and runs the checkpoint's weight names through its real loader."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rope_shim.checking.blame import cause_of
from rope_shim.checking.result import Fault
from rope_shim.compat import speculation
from rope_shim.harness import speculating, stubs
from rope_shim.harness.sampled_tables import SampledTables

DRAFT = "draft"
NO_WEIGHTS = "the checkpoint has no MTP weights"
# The miniature is not quantised and has two experts, so these names have no place in it.
_ONLY_WHEN_QUANTISED = re.compile(
    r"scale|zero|g_idx|weight_shape|weight_offset|experts\.(?![01]\.)\d"
)
_MATRIX = re.compile(r"\.(qweight|weight_packed)$")
_NEEDS_NO_PLACE = re.compile(
    r"embed_tokens|lm_head|shared_head\.(head|output)|inv_freq|indexer|t2d"
)


@dataclass(frozen=True)
class Draft:
    missed: tuple[str, ...] | None = None  # weights and parameters; None if that is not known
    faults: tuple[Fault, ...] = ()
    left_out: tuple[str, ...] = ()


def judge(
    target: Any, ropes: Sequence[Any], speculative: Mapping[str, Any], names: Sequence[str] | None
) -> Draft:
    """`target` is the miniature's `ModelConfig`, and `ropes` are those of its layers."""
    try:
        with speculating.serving(target, speculative) as config:
            spec = config.speculative_config
            draft, own = _build(config, target.max_model_len)
            faults = tuple(_of_ropes(spec, own, ropes))
            missed = None if names is None else _missed(spec, draft, names)
    except Exception as error:
        return Draft(left_out=(f"the draft: {cause_of(error)}",))
    return Draft(missed, faults)


def _build(config: Any, length: int) -> tuple[Any, list[Any]]:
    from vllm.model_executor.model_loader.utils import initialize_model

    with stubs.uninitialised(), SampledTables([0, 1, length - 1]):
        draft = initialize_model(config, model_config=config.speculative_config.draft_model_config)
    return draft, [each for each in draft.modules() if hasattr(each, "cos_sin_cache")]


def _of_ropes(spec: Any, own: Sequence[Any], targets: Sequence[Any]) -> Iterator[Fault]:
    served_length = spec.target_model_config.max_model_len
    length = min(served_length, spec.draft_model_config.max_model_len)
    if any(len(rope.cos_sin_cache) < length for rope in own):
        yield Fault(DRAFT, f"its rope has no row for position {length - 1:,}")
    if not speculation.is_mtp(spec):
        return
    if length < served_length and not spec.max_model_len:
        yield Fault(DRAFT, f"it stops at {length:,} of {served_length:,} tokens")
    theirs = [each for each in targets if hasattr(each, "cos_sin_cache")]
    if theirs and not all(any(_alike(rope, each) for each in theirs) for rope in own):
        yield Fault(DRAFT, "its rope is none of the target's")


def _alike(first: Any, second: Any) -> bool:
    """The row for position 1 holds every frequency, and the gain."""
    ours, theirs = (each.cos_sin_cache[1].double() for each in (first, second))
    is_comparable = first.is_neox_style == second.is_neox_style and ours.shape == theirs.shape
    return bool(is_comparable and torch.allclose(ours, theirs, rtol=1e-2, atol=0))


def _missed(spec: Any, draft: Any, names: Sequence[str]) -> tuple[str, ...]:
    """Each parameter's loader is replaced by a note of what reached it, so shapes do not matter."""
    own = set(speculation.own_weights(spec, names))
    if not own:
        return (NO_WEIGHTS,)
    filled, used, current = set[str](), set[str](), [""]

    def noting(name: str) -> Any:
        def load(*_: Any, **__: Any) -> bool:
            filled.add(name)
            used.add(current[0])
            return True

        return load

    def weights() -> Iterator[tuple[str, torch.Tensor]]:
        for name in names:
            if name in own and not _ONLY_WHEN_QUANTISED.search(name):
                current[0] = name
                yield _MATRIX.sub(".weight", name), torch.zeros(2, 2, 2)

    parameters = dict(draft.named_parameters())
    for name, parameter in parameters.items():
        parameter.weight_loader = noting(name)
    try:
        draft.load_weights(weights())
    except (KeyError, ValueError):  # the loader has no place for this name
        return (current[0],)
    wanted = (name for name in sorted(own) if not _ONLY_WHEN_QUANTISED.search(name))
    layers = {_layer_of(name) for name in used}
    unused = [n for n in wanted if n not in used and (_layer_of(n) in layers or not used)]
    empty = [name for name in parameters if name not in filled and "scale" not in name]
    return tuple(name for name in (*unused, *empty) if not _NEEDS_NO_PLACE.search(name))


def _layer_of(name: str) -> str:
    """vLLM builds only some of a checkpoint's MTP layers on purpose."""
    return "".join(re.findall(r"\.\d+\.", name)[:1])
