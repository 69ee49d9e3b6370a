"""Loads a draft as a server would, beside a target that is only an embedding and a head."""

from __future__ import annotations

import copy
import gc
import importlib
import inspect
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.compat import speculation
from rope_shim.compat.get_rope import private_cache
from rope_shim.compat.signatures import accepted
from rope_shim.core.errors import NotApplicable, Refusal
from rope_shim.core.log import logger
from rope_shim.core.packages import locate
from rope_shim.harness import configs, models, stubs, world
from rope_shim.harness.stubs import replaced

SAME_FOLDER = "the target's own folder"
_LOADER = "vllm.model_executor.model_loader.base_loader"


@contextmanager
def server(
    config: Mapping[str, Any],
    weights: Mapping[str, torch.Tensor],
    speculative: Mapping[str, Any] | None = None,
    **options: Any,
) -> Iterator[Server]:
    from safetensors.torch import save_file

    require_loader()
    with tempfile.TemporaryDirectory() as folder, world.alone_on_cpu(), torch.device("cpu"):
        save_file(dict(weights), Path(folder, "model.safetensors"))
        target = configs.parse_in(Path(folder), config, **{"dtype": "bfloat16", **options})
        with serving(target, speculative or {}) as vllm_config:
            yield Server(vllm_config, weights)


def require_loader() -> None:
    loader = locate(_LOADER) and importlib.import_module(_LOADER).BaseModelLoader
    if not hasattr(loader, "load_weights"):
        raise NotApplicable("this release has no common loader for drafts")


@contextmanager
def serving(target: Any, speculative: Mapping[str, Any]) -> Iterator[Any]:
    """vLLM's own configs for this target and `--speculative-config`, made current."""
    import vllm.config
    from vllm.distributed import get_tensor_model_parallel_world_size

    with configs.in_this_process():
        parallel = vllm.config.ParallelConfig()
        parallel.tensor_parallel_size = get_tensor_model_parallel_world_size()
        given = {"num_speculative_tokens": 1, "method": _mtp_method(target), **speculative}
        given = {key: each for key, each in given.items() if each is not None}
        given.update({"model": target.model} if given.get("model") == SAME_FOLDER else {})
        spec = vllm.config.SpeculativeConfig(
            target_model_config=target, target_parallel_config=parallel, **given
        )
        config = vllm.config.VllmConfig(
            model_config=target,
            parallel_config=parallel,
            speculative_config=spec,
            device_config=vllm.config.DeviceConfig(device="cpu"),
        )
    world.prepare(config)
    config.compilation_config.custom_ops = ["none"]
    with loading(config):
        yield config


@contextmanager
def loading(config: Any) -> Iterator[None]:
    """Lets the draft of this `VllmConfig` be loaded with no kernel."""
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader.utils import get_model_architecture

    with ExitStack() as stack:
        stack.enter_context(configs.in_this_process())
        # vLLM's loader leaves its own in place when it raises.
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        get_model_architecture(config.speculative_config.draft_model_config)
        stack.enter_context(set_current_vllm_config(config))
        stack.enter_context(stubs.without_kernels())
        stack.enter_context(stubs.off_cuda("empty"))
        stack.enter_context(private_cache())
        loader = importlib.import_module(_LOADER)
        stack.enter_context(replaced(loader, "process_weights_after_loading", _nothing))
        stack.enter_context(replaced(gc, "collect", _nothing))  # each takes a second
        yield


def load(config: Any) -> Any:
    from vllm.model_executor.model_loader import get_model

    spec = config.speculative_config
    if speculation.is_whole_model(spec) or speculation.is_gemma4(spec):
        config = copy.copy(config)  # their proposers give them a config of their own
        config.model_config = spec.draft_model_config
        config.quant_config = config._get_quantization_config(
            spec.draft_model_config, config.load_config
        )
    return get_model(vllm_config=config, model_config=spec.draft_model_config)


def attach(config: Any, target: Any) -> Any:
    """Loads an MTP or EAGLE draft with the proposer's own sharing."""
    try:
        importlib.import_module("vllm.compilation.backends")
    except AttributeError:
        raise NotApplicable("this release's proposer needs its compiled kernels") from None
    if not locate("vllm.v1.spec_decode.eagle"):
        runner = importlib.import_module("vllm.v1.worker.gpu.spec_decode.eagle.utils")
        return runner.load_eagle_model(target, config)
    return proposer_for(config, target).model


def proposer_for(config: Any, target: Any) -> Any:
    config.compilation_config.cudagraph_capture_sizes = []
    with _Unpinned():
        proposer_class = importlib.import_module("vllm.v1.spec_decode.eagle").EagleProposer
        proposer = proposer_class(config, torch.device("cpu"), None)
    proposer.load_model(target)
    return proposer


def logits_of(draft: Any, states: torch.Tensor) -> torch.Tensor:
    more = accepted(draft.compute_logits, {"sampling_metadata": None})
    return draft.compute_logits(states, **more)


def runner_reloads_drafts() -> bool:
    if not locate(name := "vllm.v1.worker.gpu.model_runner"):
        return False
    reload = getattr(importlib.import_module(name).GPUModelRunner, "reload_weights", None)
    return bool(reload and "draft" in inspect.getsource(reload))


def bare_target(vocabulary: int, width: int, dtype: torch.dtype) -> Any:
    from vllm.model_executor.layers import vocab_parallel_embedding as layers

    target = models.hollow(torch.nn.Module, model=torch.nn.Module())
    target.model.embed_tokens = layers.VocabParallelEmbedding(vocabulary, width, params_dtype=dtype)
    target.lm_head = layers.ParallelLMHead(vocabulary, width, params_dtype=dtype)
    return target


def int8_without_kernel() -> AbstractContextManager[None]:
    """A layer of that kind then only holds its matrix, whichever kernels this machine has."""
    from vllm.model_executor.parameter import ModelWeightParameter

    home = "vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors"
    module = importlib.import_module(home)

    def create_weights(scheme: Any, layer: Any, **sizes: Any) -> None:
        shape = sum(sizes["output_partition_sizes"]), sizes["input_size_per_partition"]
        matrix = ModelWeightParameter(
            data=torch.empty(shape, dtype=torch.int8),
            input_dim=1,
            output_dim=0,
            weight_loader=sizes["weight_loader"],
        )
        layer.register_parameter("weight", matrix)

    return stubs.standing_in([module.CompressedTensorsW8A8Int8], {"create_weights": create_weights})


def _mtp_method(target: Any) -> str:
    """Before 0.11 each family's has a name of its own."""
    if locate("vllm.config.speculative"):
        return "mtp"
    names = {"ernie4_5_moe": "ernie_mtp", "qwen3_next": "qwen3_next_mtp"}
    return names.get(target.hf_config.model_type, "deepseek_mtp")


def _nothing(*_: Any, **__: Any) -> None:
    pass


class Server:
    def __init__(self, config: Any, weights: Mapping[str, torch.Tensor]) -> None:
        self.config, self._weights = config, weights

    def load_draft(self) -> Any:
        return load(self.config)

    def attach_draft(self) -> Any:
        return attach(self.config, self.target())

    def lend_vocabulary(self, draft: Any) -> None:
        """Fills its embeddings and heads with the target's, as a proposer would share them."""
        from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead

        embedding, head = self._vocabulary()
        for part in (each for each in draft.modules() if hasattr(each, "num_embeddings")):
            given = head if isinstance(part, ParallelLMHead) else embedding
            part.weight.weight_loader(part.weight, given)

    def complaints(self, loader: Callable[[], Any]) -> str:
        """What vLLM raises, or the shim warns of, as the draft loads."""
        heard: list[str] = []
        with replaced(logger, "warning", lambda text, *args: heard.append(text % args)):
            try:
                loader()
            except (ValueError, Refusal) as error:
                heard.append(str(error))
        return " ".join(heard)

    def _vocabulary(self) -> list[torch.Tensor]:
        return [
            next(each for name, each in self._weights.items() if name.endswith(ending))
            for ending in ("model.embed_tokens.weight", "lm_head.weight")
        ]

    def target(self) -> Any:
        embedding, head = self._vocabulary()
        target = bare_target(len(embedding), embedding.shape[1], embedding.dtype)
        for part, weight in ((target.model.embed_tokens, embedding), (target.lm_head, head)):
            part.weight.weight_loader(part.weight, weight)
        return target


class _Unpinned(TorchFunctionMode):  # type: ignore[misc]
    """Pinned memory needs a device."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return function(*args, **{k: v for k, v in (kwargs or {}).items() if k != "pin_memory"})
