"""Has `reload_weights` reload the draft as well, and never the parts that it shares."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from rope_shim.compat import speculation
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import harmless
from rope_shim.patches.mtp import _emptiness


def apply(target: Target) -> None:
    _emptiness.follow(target, keeps_buffers=True)

    @target.wrap("Worker.reload_weights")
    def with_draft(original: Function, worker: Any, *args: Any, **kwargs: Any) -> Any:
        spec = worker.vllm_config.speculative_config
        # DFlash copies its weights into tensors of its own, which a reload would leave behind.
        if speculation.draft_in(worker) is None or spec.method == "dflash":
            return original(worker, *args, **kwargs)
        is_beside = speculation.shares_checkpoint(spec)
        is_from_disk = next(iter(args), kwargs.get("weights_iterator")) is None
        result = original(worker, *args, **kwargs)
        if is_beside:  # the target may have been given another path
            for name in ("model", "revision"):
                setattr(spec.draft_model_config, name, getattr(spec.target_model_config, name))
        # Any other draft may hold newer weights than its checkpoint does.
        is_due = (is_beside and is_from_disk) or _emptiness.is_empty(worker)
        if is_due and not speculation.loads_dummies(worker):
            with harmless("reload the draft"):
                _reload(worker)
                target.acted(changes_keys=False)
        return result


def _reload(worker: Any) -> None:
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import get_model_loader

    draft, config = speculation.draft_in(worker), worker.vllm_config
    model_config = config.speculative_config.draft_model_config
    loader = get_model_loader(speculation.load_config_of(worker))
    weights = loader.get_all_weights(model_config, draft)
    # From 0.16 it undoes each layer's repacking for its kernel, and then does it again.
    layerwise: Any = sys.modules.get("vllm.model_executor.model_loader.reload")
    with ExitStack() as stack:
        stack.enter_context(set_current_vllm_config(config))
        stand_ins = stack.enter_context(_apart(draft, worker.model_runner.get_model()))
        if layerwise:
            layerwise.initialize_layerwise_reload(draft)
            stack.callback(layerwise.finalize_layerwise_reload, draft, model_config)
        for stand_in, shared in stand_ins:
            stack.callback(stand_in._parameters.clear)
            for name, _ in shared.named_parameters(recurse=False):
                stand_in.register_parameter(name, _sink())
        draft.load_weights(weights)


@contextmanager
def _apart(draft: Any, served: Any) -> Iterator[list[tuple[Any, Any]]]:
    """Takes the target's modules out of the draft, whose checkpoint has stale copies of them."""
    theirs = {id(each) for each in served.parameters()}
    pairs = []
    with ExitStack() as stack:
        for parent in list(draft.modules()):
            for name, child in list(parent._modules.items()):
                own = child.parameters(recurse=False) if child is not None else ()
                if any(id(each) in theirs for each in own):
                    stack.callback(setattr, parent, name, child)
                    setattr(parent, name, stand_in := torch.nn.Module())
                    pairs.append((stand_in, child))
        yield pairs


def _sink() -> Any:
    parameter = torch.nn.Parameter(torch.empty(0), requires_grad=False)
    parameter.weight_loader = lambda *_, **__: True
    return parameter
