"""Says so when a draft is loaded wrongly. Its text is right even then, so nothing else would."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from rope_shim.compat import speculation
from rope_shim.core.swaps import Target
from rope_shim.core.tolerance import harmless, warn_or_refuse
from rope_shim.patches.mtp import _load_record
from rope_shim.patches.mtp._load_record import Load

# A right load may pass over these: copies of the target's parts, another rank's experts, and
# what the layer computes or does without.
_MAY_GO_UNUSED = re.compile(
    r"embed_tokens|embeddings|lm_head|shared_head\.(head|output)|experts\.\d|inv_freq|indexer|"
    r"(^|\.)(t2d|d2t)$|\.([qkv]|kv|prob|input|output)_(scale|zero_point)$|\.bias$|g_idx"
)
_IN_A_LAYER = re.compile(r".*?\.\d+\.")


def apply(target: Target) -> None:
    def unless_attaching(load: Load, will_share: bool) -> None:
        if not will_share:
            _judge(target, load, None)

    _load_record.after_loading(target, unless_attaching)


def apply_to_proposer(target: Target) -> None:
    _load_record.after_sharing(target, partial(_judge, target))


def _judge(target: Target, load: Load, served: Any) -> None:
    """`served` is the target's language model, where that is at hand."""
    faults: list[str] = []
    with harmless("audit the draft"):
        faults = [*_of_weights(load, served is not None), *_of_ropes(load, served)]
    if faults:
        target.acted(changes_keys=False)
        cause = f"the {load.spec.method} draft is loaded wrongly: {'; '.join(faults)}"
        warn_or_refuse(
            cause, "The text stays right, but drafts will be rejected and only cost time"
        )


def _of_weights(load: Load, has_shared: bool) -> Iterator[str]:
    own = speculation.own_weights(load.spec, load.offered)
    if not own and load.unfilled:
        yield (
            "the checkpoint has no MTP weights, which quantisers often drop. Use one that kept "
            "them, or serve without --speculative-config"
        )
        return
    now = dict(_load_record.vocabulary_parts(load.model))
    shared = {path for path, part in load.vocabulary.items() if now.get(path) is not part}
    excused = tuple(f"{path}." for path in (shared if has_shared else load.vocabulary))
    if unfilled := [name for name in load.unfilled if not name.startswith(excused)]:
        yield f"nothing filled {_some(unfilled)}, so see that the checkpoint is whole"
    if unused := unused_weights(own, load.used):
        yield f"nothing used {_some(unused)}, which this vLLM may know by other names"
    if load.narrowed:
        yield (
            f"floats were cast to a quantised type in {_some(sorted(load.narrowed))}, so add the "
            "draft's layers to the ignore list in quantization_config"
        )
    trained = (path for path in sorted(shared) if f"{path}.weight" in load.written)
    if lost := [
        path for path in trained if _load_record.differ(load.vocabulary[path], now.get(path))
    ]:
        yield f"the draft's own {_some(lost)} was replaced by the target's, which differs"


def unused_weights(own: Sequence[str], used: set[str]) -> list[str]:
    """vLLM builds only some of a checkpoint's MTP layers on purpose, so a whole one may go."""
    in_use = {_layer_of(name) for name in own if name in used}
    return [
        name
        for name in own
        if name not in used
        and (_layer_of(name) in (*in_use, "") or not in_use)
        and not _MAY_GO_UNUSED.search(name)
    ]


def _layer_of(name: str) -> str:
    return found[0] if (found := _IN_A_LAYER.match(name)) else ""


def _of_ropes(load: Load, served: Any) -> Iterator[str]:
    spec, ropes = load.spec, _ropes(load.model)
    draft, target = spec.draft_model_config, spec.target_model_config
    length = min(draft.max_model_len, target.max_model_len)
    if (rows := min((len(rope.cos_sin_cache) for rope in ropes), default=length)) < length:
        yield f"its rope has {rows:,} rows for {length:,} tokens, so lower --max-model-len"
    if not (speculation.is_mtp(spec) and speculation.shares_checkpoint(spec)):
        return  # a draft that was trained apart has a rope of its own
    if draft.max_model_len < target.max_model_len and not spec.max_model_len:
        yield (
            f"it stops at {draft.max_model_len:,} of {target.max_model_len:,} tokens, so put the "
            "settings of --hf-overrides in config.json"
        )
    theirs = _ropes(served) if served is not None else []
    if theirs and (other := set(map(_kind, ropes)) - set(map(_kind, theirs))):
        yield "its rope ({} with theta {:g}, pairing {}) is none of the target's".format(
            *min(other)
        )


def _ropes(model: Any) -> list[Any]:
    return [each for each in model.modules() if hasattr(each, "cos_sin_cache")]


def _kind(rope: Any) -> tuple[str, float, str]:
    factor = getattr(rope, "scaling_factor", None) or 1
    return f"factor {factor:g}", float(rope.base), "halves" if rope.is_neox_style else "neighbours"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
