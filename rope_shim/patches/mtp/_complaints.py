"""What is wrong with a draft's load. The server's audit and `rope-shim check` both ask here."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rope_shim.compat import speculation
from rope_shim.patches.mtp import _load_record
from rope_shim.patches.mtp._load_record import Load

NO_WEIGHTS = "the checkpoint has no MTP weights"
# A right load may pass over these: copies of the target's parts, another rank's experts, and
# what the layer computes or does without.
_MAY_GO_UNUSED = re.compile(
    r"embed_tokens|embeddings|lm_head|shared_head\.(head|output)|experts\.\d|inv_freq|indexer|"
    r"(^|\.)(t2d|d2t)$|\.([qkv]|kv|prob|input|output)_(scale|zero_point)$|\.bias$|g_idx"
)
_IN_A_TOWER = re.compile(r"visual|vision|audio")
_IN_A_LAYER = re.compile(r".*?\.\d+\.")


class Complaint(NamedTuple):
    text: str
    names: Sequence[str] = ()  # the weights or parameters that it is about


def about(load: Load, served: Any) -> list[Complaint]:
    """`served` is the target's language model, once the draft has been given its parts."""
    return [*_of_weights(load, served is not None), *map(Complaint, _of_ropes(load, served))]


def _of_weights(load: Load, has_shared: bool) -> Iterator[Complaint]:
    own = speculation.own_weights(load.spec, load.offered)
    if not own and load.unfilled:
        advice = "Use one that kept them, or serve without --speculative-config"
        yield Complaint(f"{NO_WEIGHTS}, which quantisers often drop. {advice}", [NO_WEIGHTS])
        return
    now = dict(_load_record.vocabulary_parts(load.model))
    shared = {path for path, part in load.vocabulary.items() if now.get(path) is not part}
    replaceable = _replaceable(load.spec, shared if has_shared else set(load.vocabulary))
    excused = tuple(f"{path}." for path in replaceable)
    if unfilled := [name for name in load.unfilled if not name.startswith(excused)]:
        said = f"nothing filled {_some(unfilled)}, so see that the checkpoint is whole"
        yield Complaint(said, unfilled)
    # A whole model passes over the same weights as when it is served by itself.
    if not speculation.is_whole_model(load.spec) and (unused := unused_weights(own, load.used)):
        said = f"nothing used {_some(unused)}, which this vLLM may know by other names"
        yield Complaint(said, unused)
    if narrowed := sorted(load.narrowed):
        advice = "add the draft's layers to the ignore list in quantization_config"
        said = f"floats were cast to a quantised type in {_some(narrowed)}, so {advice}"
        yield Complaint(said, narrowed)
    if speculation.is_gemma4(load.spec):  # its embedding lives on as its head
        return
    trained = (path for path in sorted(shared) if f"{path}.weight" in load.written)
    if lost := [
        path for path in trained if _load_record.differ(load.vocabulary[path], now.get(path))
    ]:
        said = f"the draft's own {_some(lost)} was replaced by the target's, which differs"
        yield Complaint(said, lost)


def _replaceable(spec: Any, paths: set[str]) -> set[str]:
    """Those of these embeddings and heads for which the target's will do."""
    # Gemma 4's draft is given the target's embedding, but scores tokens by its own.
    if speculation.is_whole_model(spec) or speculation.is_gemma4(spec):
        return set()
    scored = getattr(spec.draft_model_config.hf_config, "draft_vocab_size", None)
    scores_a_part = scored and scored < spec.draft_model_config.get_vocab_size()
    return paths - {"lm_head"} if scores_a_part else paths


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
    """But for a tower's, which has a row for each patch and not for each token."""
    parts = (each for path, each in model.named_modules() if not _IN_A_TOWER.search(path))
    return [each for each in parts if hasattr(each, "cos_sin_cache")]


def _kind(rope: Any) -> tuple[str, float, str]:
    factor = getattr(rope, "scaling_factor", None) or 1
    return f"factor {factor:g}", float(rope.base), "halves" if rope.is_neox_style else "neighbours"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
