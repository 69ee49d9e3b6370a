"""Carries the settings to vLLM's workers, and checks that they run the driver's patches.

Forked and spawned processes inherit the variables; Ray's get only those that vLLM lists. They
are not registered in `vllm.envs`, which would also hash them into the compile cache's key.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rope_shim.core.engine import Engine
from rope_shim.core.errors import Refusal
from rope_shim.core.fingerprint import fingerprint, labels
from rope_shim.core.settings import CONFIG, DRIVER, PREFIX
from rope_shim.core.swaps import Function, Target

if TYPE_CHECKING:
    from rope_shim.host.model_load import ModelLoad

_EXECUTORS = {
    "vllm.executor.executor_base": "ExecutorBase",  # to 0.11.0
    "vllm.v1.executor.abstract": "Executor",
}
_WORKER_WRAPPERS = ("vllm.worker.worker_base", "vllm.v1.worker.worker_base")
# Before 0.10 each Ray executor made its own list.
_OLD_RAY_EXECUTORS = (
    "vllm.executor.ray_distributed_executor",
    "vllm.executor.ray_gpu_executor",
    "vllm.executor.ray_hpu_executor",
    "vllm.executor.ray_tpu_executor",
    "vllm.v1.executor.ray_executor",
)


def connect(engine: Engine, model_load: Callable[[], ModelLoad]) -> None:
    def start_workers(original: Function, *args: Any, **kwargs: Any) -> None:
        engine.sync()
        outer = os.environ.get(DRIVER)
        os.environ[DRIVER] = json.dumps(_identity(engine))
        try:
            original(*args, **kwargs)
        finally:
            os.environ.pop(DRIVER, None)
            if outer is not None:
                os.environ[DRIVER] = outer

    def init_worker(original: Function, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        engine.require_usable_config()
        engine.freeze()
        model_load().start()
        if difference := _difference_from_driver(engine):
            raise Refusal(
                f"rope-shim: this worker's patches differ from its driver's: {difference}"
            )
        original(wrapper, *args, **kwargs)
        model_load().follow(wrapper.worker)
        engine.audit()  # a vendor's worker applies its own patches as it is built

    def watch_executor(target: Target) -> None:
        name = _EXECUTORS[target.module.__name__]
        if "__init__" in vars(getattr(target.module, name)):
            target.wrap(f"{name}.__init__")(start_workers)

    def watch_worker(target: Target) -> None:
        wrapper = getattr(target.module, "WorkerWrapperBase", None)
        if wrapper is not None and wrapper.__module__ == target.module.__name__:
            target.wrap("WorkerWrapperBase.init_worker")(init_worker)

    for module in _EXECUTORS:
        engine.serve("tell workers which patches the driver runs", module, watch_executor)
    for module in _WORKER_WRAPPERS:
        engine.serve("compare a worker's patches with its driver's", module, watch_worker)
    engine.serve("forward the settings to Ray", "vllm.ray.ray_env", _extend_copy_list)
    for module in _OLD_RAY_EXECUTORS:
        engine.serve("forward the settings to Ray", module, _extend_worker_variables)


def _identity(engine: Engine) -> dict[str, Any]:
    return {"patches": labels(engine.planned()), "fingerprint": fingerprint(engine.planned())}


def _difference_from_driver(engine: Engine) -> str:
    if DRIVER not in os.environ:
        return ""
    ours = _identity(engine)
    try:
        driver = json.loads(os.environ[DRIVER])
        if driver["fingerprint"] == ours["fingerprint"]:
            return ""
        lacking = [label for label in driver["patches"] if label not in ours["patches"]]
        extra = [label for label in ours["patches"] if label not in driver["patches"]]
    except (ValueError, KeyError, TypeError):
        return f"{DRIVER} is unreadable; it is the shim's own and should not be set"
    parts = [f"only the driver has {', '.join(lacking)}"] if lacking else []
    parts += [f"only this worker has {', '.join(extra)}"] if extra else []
    return (
        f"{'; '.join(parts) or 'the same patches have different code'}. "
        f"Every node needs the same rope-shim, vLLM, {CONFIG} file and settings"
    )


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(PREFIX)}


def _extend_copy_list(target: Target) -> None:
    @target.wrap("get_env_vars_to_copy")
    def with_settings(original: Function, *args: Any, **kwargs: Any) -> set[str]:
        kept_local = getattr(target.module, "RAY_NON_CARRY_OVER_ENV_VARS", ())
        return set(original(*args, **kwargs)) | (set(_variables()) - set(kept_local))


def _extend_worker_variables(target: Target) -> None:
    def with_settings(
        original: Function, executor: Any, method: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if method == "update_environment_variables":
            for entry in kwargs.get("all_args") or args[0]:  # one for each worker
                (entry[0] if isinstance(entry, tuple) else entry).update(_variables())
        return original(executor, method, *args, **kwargs)

    if hasattr(target.module, "get_env_vars_to_copy"):
        return
    for name, value in list(vars(target.module).items()):
        defined_here = isinstance(value, type) and value.__module__ == target.module.__name__
        if defined_here and "_run_workers" in vars(value):
            target.wrap(f"{name}._run_workers")(with_settings)
