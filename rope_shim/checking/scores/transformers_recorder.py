"""Records what each softmax of a model in transformers is given."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.checking.causes.layer import Layer
from rope_shim.checking.scores import layers
from rope_shim.checking.scores.layers import Layers
from rope_shim.core.swaps import Function


class Recorder(TorchFunctionMode):  # type: ignore[misc]
    """Takes q and k from the last product before a softmax, or before an indexer's ReLU."""

    def __init__(self, positions: torch.Tensor) -> None:
        super().__init__()
        self.layers: Layers = {}
        self._positions, self._inside = positions, [""]
        self._product: tuple[torch.Tensor, ...] = ()

    @contextmanager
    def following(self, model: Any) -> Iterator[None]:
        with ExitStack() as stack:
            for path, module in model.named_modules():
                if re.search(r"(Attention|Indexer|MLA)$", type(module).__name__):
                    entering = self._entering(path)
                    stack.enter_context(
                        module.register_forward_pre_hook(entering, with_kwargs=True)
                    )
                    stack.enter_context(module.register_forward_hook(self._leave))
            with self:
                yield

    def _entering(self, path: str) -> Function:
        def enter(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
            self._inside.append(path)
            if kwargs.get("cache_position") is not None:
                kwargs["cache_position"] = self._positions

        return enter

    def _leave(self, *_: Any) -> None:
        self._inside.pop()

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = function(*args, **kwargs or {}), getattr(function, "__name__", "")
        path, tokens = self._inside[-1], len(self._positions)
        if not path:
            return result
        if name == "arange" and args == (tokens,) and "indexer" not in path:
            return self._positions  # a query scale that counts tokens, since a prompt has no gaps
        if name in ("matmul", "__matmul__") and result.ndim == 4 and result.shape[-1] == tokens:
            self._product = (*args, result)
        elif self._product and name == ("relu" if "indexer" in path else "softmax"):
            name = layers.layer_name(path)
            while name in self.layers:  # a recurrent model runs it again
                name += "'"
            self.layers[name] = self._layer(args[0], "indexer" in path)
            self._product = ()
        return result

    def _layer(self, scores: torch.Tensor, is_indexer: bool) -> Layer:
        query, key, product = (each[0] for each in self._product)
        if is_indexer:  # it only ranks tokens, so its scale does not matter
            return Layer(query, key[0].T[:, None], 1.0)
        # No mask hides a token's neighbour, and a difference ignores a shift of the whole row.
        own, raw = (
            (each.diagonal(0, -2, -1)[:, 1:] - each.diagonal(-1, -2, -1)).double()
            for each in (scores[0, ..., : product.shape[-1]], product)
        )
        scale = float((own * raw).sum() / raw.square().sum())
        return Layer(query.transpose(0, 1), key.permute(2, 0, 1), scale)
