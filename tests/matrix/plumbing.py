"""Exercises the shim's ties to vLLM itself, on whichever release is installed."""

import contextlib
import importlib
import inspect
import json
import os
from unittest import mock

from rope_shim.bootstrap import ENGINE
from rope_shim.core.errors import Refusal
from rope_shim.core.packages import locate
from rope_shim.harness import world


def first_module(*names):
    return importlib.import_module(next(name for name in names if locate(name)))


def cache_keys():
    """The part of the compile cache's key that the shim salts: as it is, and as vLLM made it."""
    import vllm.envs

    function = vars(vllm.envs).get("compile_factors") or vars(vllm.envs).get("compute_hash")
    if function:
        return str(function()), str(inspect.unwrap(function)())
    with world.vllm_context() as config:
        return config.compute_hash(), inspect.unwrap(type(config).compute_hash)(config)


def forwarded_to_ray():
    if locate("vllm.ray.ray_env"):
        from vllm.ray.ray_env import get_env_vars_to_copy

        return sorted(name for name in get_env_vars_to_copy() if name.startswith("ROPE_SHIM_"))
    module = first_module(
        "vllm.executor.ray_distributed_executor", "vllm.executor.ray_gpu_executor"
    )
    executor_class = getattr(module, "RayDistributedExecutor", None) or module.RayGPUExecutor
    executor = mock.Mock(workers=[], use_ray_spmd_worker=False)
    executor.driver_worker.execute_method = lambda method, given: sent.append(given)
    sent = []
    if hasattr(module, "RayGPUExecutor"):
        executor_class._run_workers(executor, "update_environment_variables", all_args=[({},)])
    else:
        executor_class._run_workers(executor, "update_environment_variables", [{}])
    return sorted(sent[0][0] if isinstance(sent[0], list) else sent[0])


def driver_announces_itself():
    old = locate("vllm.executor.executor_base")
    module = first_module("vllm.executor.executor_base", "vllm.v1.executor.abstract")
    executor = mock.Mock()
    executor._init_executor = lambda: seen.append(os.environ.get("ROPE_SHIM_DRIVER"))
    seen = []
    (module.ExecutorBase if old else module.Executor).__init__(executor, mock.Mock())
    return seen[0] is not None and "ROPE_SHIM_DRIVER" not in os.environ


def worker_notices_another_driver():
    module = first_module("vllm.worker.worker_base", "vllm.v1.worker.worker_base")
    driver = json.dumps({"patches": ["site.other v1"], "fingerprint": "0"})
    try:
        with mock.patch.dict(os.environ, ROPE_SHIM_DRIVER=driver):
            module.WorkerWrapperBase.init_worker(None, None)
    except Refusal as refusal:
        return "only the driver has site.other" in str(refusal)
    return False


def services_that_fail():
    """Imports every module of vLLM's that the shim has a tie to, unless it needs a library."""
    for module in sorted({name for _, name in ENGINE._services if name.startswith("vllm.")}):
        if locate(module):
            with contextlib.suppress(Exception):
                importlib.import_module(module)
    return ENGINE.status()["problems"]


def observe():
    return {
        "failed": services_that_fail(),
        "forwarded": forwarded_to_ray(),
        "driver": driver_announces_itself(),
        "worker": worker_notices_another_driver(),
    }
