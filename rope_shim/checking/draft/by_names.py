"""Lets a loader place weights of which only the names are known."""

from __future__ import annotations

from typing import Any

_PLACES: dict[Any, Any] = {"q": 0, "k": 1, "v": 2, "w1": 0, "w2": 0, "w3": 1}


def accept_any_shape(model: Any) -> None:
    """Each parameter's own loader then writes the part that it is told to, whatever it is given."""
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False):
            parts = len(getattr(module, "output_partition_sizes", ())) or 1 + name.startswith("w13")
            parameter.weight_loader = _writing_one_of(parts)


def _writing_one_of(parts: int) -> Any:
    def load(parameter: Any, weight: Any, *args: Any, **kwargs: Any) -> bool:
        order = (
            ("weight_name", "shard_id", "expert_id")
            if args[1:] or "expert_id" in kwargs
            else ("shard_id",)
        )
        given = {**dict(zip(order, args)), **kwargs}
        shard, expert = given.get("shard_id", given.get("loaded_shard_id")), given.get("expert_id")
        whole = parameter.data if expert is None or parameter.ndim < 3 else parameter.data[expert]
        pieces = whole.view(-1, 1).tensor_split(parts)
        chosen = range(parts) if shard is None else shard if isinstance(shard, tuple) else [shard]
        for each in chosen:
            place: Any = _PLACES.get(each, each)
            pieces[place % parts].copy_(weight.flatten()[0].to(whole.dtype))
        return True

    return load
