"""Starts vLLM's own Ray worker actor under several drivers' settings.

vLLM's Ray executor refuses the CPU platform, so this is an executor of its own that takes the
same steps: create the actor, copy the listed variables, initialise the worker.
"""

import fcntl
import json
import os
import socket
import struct
import sys
from unittest import mock


class ProbingWorker:
    def __init__(self, **options):
        pass

    def probe(self):
        import rope_shim
        from rope_shim.probing.probes import mrope

        return {"probe": mrope.yarn_ramp().outcome, "problems": rope_shim.status()["problems"]}


def raise_loopback():
    """Ray looks for the outside world, so it runs in a network namespace with nothing else."""
    get_flags, set_flags, up = 0x8913, 0x8914, 1
    with socket.socket() as handle:
        for _, name in socket.if_nameindex():
            reply = fcntl.ioctl(handle, get_flags, struct.pack("16s24x", name.encode()))
            assert not struct.unpack("16sH22x", reply)[1] & up, "not in a new network namespace"
        fcntl.ioctl(handle, set_flags, struct.pack("16sH22x", b"lo", up))


def start_worker(config, node):
    import ray
    from vllm.ray.ray_env import get_env_vars_to_copy
    from vllm.v1.executor.abstract import Executor
    from vllm.v1.executor.ray_utils import RayWorkerWrapper

    class OneActor(Executor):
        def _init_executor(self):
            remote = ray.remote(num_cpus=0, runtime_env={"env_vars": node})(RayWorkerWrapper)
            self.actor = remote.remote(rpc_rank=0)
            copied = {
                name: os.environ[name] for name in get_env_vars_to_copy() if name in os.environ
            }
            self.collective_rpc("update_environment_variables", [copied])
            self.collective_rpc("init_worker", [{"vllm_config": config}])

        def collective_rpc(self, method, *args):
            return ray.get(self.actor.execute_method.remote(method, *args))

        def check_health(self):
            pass

    try:
        return OneActor(config).collective_rpc("probe")
    except ray.exceptions.RayTaskError as error:
        return {"refused": str(error.cause)}


def main(model, cases):
    raise_loopback()
    import ray
    from vllm import EngineArgs

    text_only = {"limit_mm_per_prompt": {"image": 0, "video": 0}, "skip_tokenizer_init": True}
    config = EngineArgs(model, **text_only).create_engine_config()
    config.parallel_config.worker_cls = "ray_actors.ProbingWorker"
    # The cluster starts first, so an actor can inherit none of the drivers' settings.
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
    results = {}
    for name, case in cases.items():
        with mock.patch.dict(os.environ, case["driver"]):
            results[name] = start_worker(config, case["node"])
    ray.shutdown()
    print("RESULT", json.dumps(results), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
