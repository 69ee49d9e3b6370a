"""Times a draft's load with the audit against without it. Run beside vLLM."""

import sys
import time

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
    start = time.process_time()
    assert not server.complaints(server.load_draft)
    return time.process_time() - start


def without_audit(server):
    with switched_off("mtp.audit,mtp.embedding-head"):
        return seconds(server)


def main():
    """Each side's fastest load: page faults can double any one, and they only ever add time."""
    times = {seconds: [], without_audit: []}
    with speculating.server(*checkpoint()) as server:
        for load in (seconds, without_audit, without_audit, seconds) * 20:
            times[load].append(load(server))
    audited, plain = map(min, times.values())
    added = audited / plain - 1
    print(f"a draft of 400 MB loads in {plain:.3f} s, and the audit adds {added:+.1%}")
    return added > LIMIT


if __name__ == "__main__":
    sys.exit(main())
