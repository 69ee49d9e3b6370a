"""Builds published models' ropes for a short context, patched against stock. Run beside vLLM."""

import json
import os
import resource
import sys
import time

import torch

from rope_shim.harness import configs, world
from rope_shim.harness.models import get_rope
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched_off

SERVED = 32768
TRAINED = "original_max_position_embeddings"
INTERLEAVED = {"mrope_interleaved": True}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 1.0, TRAINED: 8192}
# Head size, configured length and settings.
MODELS = {
    "Qwen3-VL": (128, 2**18, {"rope_theta": 5e6, "mrope_section": [24, 20, 20], **INTERLEAVED}),
    "Qwen3.5, YaRN": (
        256,
        2**18,
        {"rope_type": "yarn", "factor": 4.0, TRAINED: 2**18, "rope_theta": 1e7}
        | {"partial_rotary_factor": 0.25, "mrope_section": [11, 11, 10], **INTERLEAVED},
    ),
    "Gemma 3": (256, 2**17, {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6}),
    "Llama 4 Scout": (128, 10 * 2**20, {**LLAMA3, "factor": 16.0, "rope_theta": 5e5}),
}


def in_a_fork(head_size, length, settings):
    """Peak memory only ever rises, so each build has a process of its own."""
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
        table = get_rope(head_size, length, settings, neox=True, dtype=torch.bfloat16).cos_sin_cache
        seconds, peak = (
            time.process_time() - start,
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        )
        os.write(writer, json.dumps([len(table), table.nbytes, peak - before, seconds]).encode())
        os._exit(0)
    os.close(writer)
    os.waitpid(pid, 0)
    with os.fdopen(reader) as answer:
        return json.load(answer)


def measure(config, model, served):
    document = {**configs.LLAMA, "max_position_embeddings": model[1]}
    parsed = configs.parse(document)
    parsed.max_model_len = served
    with replaced(config, "model_config", parsed):
        return in_a_fork(*model)


def main(config):
    misses = 0
    print(f"{'':15}{'stock MB':>9}{'MB':>6}{'rows':>7}{'peak':>7}{'time':>7}   at 10x: peak, time")
    for name, model in MODELS.items():
        rows, size, peak, seconds = measure(config, model, SERVED)
        with switched_off("rope.table-size"):
            stock = measure(config, model, SERVED)
        shares = rows / SERVED, peak / stock[2], seconds / stock[3]
        line = f"{name:15}{stock[1] / 1e6:9.0f}{size / 1e6:6.1f}" + "".join(
            f"{x:7.3f}" for x in shares
        )
        if stock[0] > 11 * SERVED:
            longer = measure(config, model, 10 * SERVED)
            line += f"{longer[2] / peak:15.1f}x{longer[3] / seconds:5.1f}x"
        print(line, flush=True)
        misses += shares[0] > 1.1 or (stock[0] >= 16 * SERVED and max(shares[1:]) > 0.1)
    return misses > 0


if __name__ == "__main__":
    torch.set_num_threads(1)
    with world.alone_on_cpu() as vllm_config:
        sys.exit(main(vllm_config))
