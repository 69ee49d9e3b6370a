"""Times a draft's load with the audit against without it. Run beside vLLM."""

import ctypes
import gc
import sys
import time
from statistics import median

import torch

from rope_shim.harness import speculating
from rope_shim.harness.switches import switched_off
from rope_shim.probing.fixtures import checkpoints

LIMIT = 0.03
EXPERTS, INNER = 32, 16384  # 4 MB a matrix, where DeepSeek-V3 has 15 MB


def checkpoint():
    config, weights = checkpoints.deepseek()
    config.update(n_routed_experts=EXPERTS, moe_intermediate_size=INNER, first_k_dense_replace=1)
    config.update(n_shared_experts=1)
    weights = {name: each for name, each in weights.items() if ".mlp." not in name}
    shapes = {"gate": (INNER, 128), "up": (INNER, 128), "down": (128, INNER)}
    for expert in ("shared_experts", *(f"experts.{number}" for number in range(EXPERTS))):
        for name, shape in shapes.items():
            key = f"model.layers.1.mlp.{expert}.{name}_proj.weight"
            weights[key] = torch.ones(shape, dtype=torch.bfloat16)
    return config, {**weights, "model.layers.1.mlp.gate.weight": torch.ones(EXPERTS, 128)}


def seconds(server):
    server.config.compilation_config.static_forward_context.clear()
    gc.collect()  # the last draft's memory
    start = time.process_time()
    assert not server.complaints(server.load_draft)
    return time.process_time() - start


def without_audit(server):
    with switched_off("mtp.audit,mtp.embedding-head"):
        return seconds(server)


def keep_freed_memory():
    """Page faults can double a load's time, which would drown the few milliseconds in question."""
    trim_threshold, mmap_max = -1, -4  # glibc's numbers for them
    for setting, value in ((trim_threshold, -1), (mmap_max, 0)):
        assert ctypes.CDLL(None).mallopt(setting, value)


def main():
    """What the audit adds in memory that is reused, over the fastest load into new memory."""
    with speculating.server(*checkpoint()) as server:
        plain = min(without_audit(server) for _ in range(10))
        gc.freeze()
        keep_freed_memory()
        order = (seconds, without_audit)
        pairs = [{each: each(server) for each in order[::step]} for step in (1, -1) * 20]
    added = median(pair[seconds] - pair[without_audit] for pair in pairs)
    print(
        f"a draft of 400 MB loads in {plain:.3f} s, and the audit adds {added * 1e3:.1f} ms, "
        f"or {added / plain:+.1%}"
    )
    return added / plain > LIMIT


if __name__ == "__main__":
    sys.exit(main())
