"""Gives a draft its own embedding and head where it has them. An MTP one borrows the rest."""

from __future__ import annotations

from functools import partial
from typing import Any

from rope_shim.compat import speculation
from rope_shim.core.swaps import Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.mtp import _load_record
from rope_shim.patches.mtp._load_record import Load


def apply(target: Target) -> None:
    _load_record.after_loading(target, lambda load, will_share: None, lends=True)


def apply_to_proposer(target: Target) -> None:
    _load_record.after_sharing(target, partial(_choose, target))


def _choose(target: Target, load: Load, served: Any) -> None:
    is_mtp = speculation.is_mtp(load.spec)
    if not (is_mtp or load.spec.method == "eagle3"):
        return
    with tolerated(target.patch_id, "choose the draft's embedding and head"):
        now = dict(_load_record.vocabulary_parts(load.model))
        for path, own in load.vocabulary.items():
            right = now.get(path)
            if is_mtp and right is own and f"{path}.weight" in load.unfilled:
                right = _targets(served, path) or own
            elif f"{path}.weight" in load.written and _differs_anywhere(own, right):
                right = own
            if right is not now.get(path):
                parent, _, name = path.rpartition(".")
                setattr(load.model.get_submodule(parent), name, right)
                target.acted(changes_keys=False)


def _targets(served: Any, path: str) -> Any:
    """None on a pipeline stage that lacks it."""
    name = path.rpartition(".")[2]
    owner = getattr(served, "model", None) if name == "embed_tokens" else served
    part = getattr(owner, {"head": "lm_head"}.get(name, name), None)
    return part if hasattr(part, "num_embeddings") else None


def _differs_anywhere(own: Any, shared: Any) -> bool:
    """Each rank holds its own rows, and all must choose alike."""
    import torch
    from vllm.distributed import get_tp_group

    if shared is own:
        return False
    verdict = torch.tensor(int(_load_record.differ(own, shared)), device="cpu")
    if (group := get_tp_group()).world_size > 1:
        torch.distributed.all_reduce(verdict, group=group.cpu_group)
    return bool(verdict)
