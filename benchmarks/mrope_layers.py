"""Times CPU MRoPE beside stock in one process. It runs in the engine's environment."""

import math
import os
import time

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rope_shim.bootstrap import activate
from rope_shim.compat.features import rotary_module
from rope_shim.harness import models, world
from rope_shim.rotary.rotate import rotate

LAYERS, QUERY_HEADS, KEY_HEADS, HEAD = 28, 28, 4, 128
WIDTHS = [QUERY_HEADS * HEAD, KEY_HEADS * HEAD, KEY_HEADS * HEAD]


def switch(on):
    os.environ["ROPE_SHIM_DISABLE"] = "" if on else "mrope.fused-cpu"
    activate()


def make_pass(tokens, compiled):
    """One forward pass: every layer turns its q and k, which are views of one qkv."""
    from vllm.forward_context import override_forward_context

    with world.vllm_context("none" if compiled else "all"):
        parameters = {"mrope_section": [16, 24, 24], "rope_theta": 1e6}
        rope = models.make_rope(HEAD, 32768, parameters, dtype=torch.bfloat16)
    positions = torch.randint(32768, (3, tokens + 1))[:, :tokens]
    query, key, _ = torch.randn(tokens, sum(WIDTHS)).bfloat16().split(WIDTHS, dim=1)
    if compiled:
        torch.compiler.reset()
        rope = torch.compile(rope, fullgraph=True, dynamic=False)

    class Context:
        pass

    def one_pass():
        with override_forward_context(Context()):
            for _ in range(LAYERS):
                rope(positions, query, key)

    def floor():
        for _ in range(LAYERS):
            query.neg_()
            key.neg_()

    return one_pass, floor


def microseconds_a_layer(run, repeats):
    run()
    times = []
    for _ in range(repeats):
        start = time.thread_time()  # one thread's own time, which other processes disturb least
        run()
        times.append(time.thread_time() - start)
    return min(times) / LAYERS * 1e6


def allocated_megabytes(run):
    sizes = []

    class Measuring(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and not op.is_view and not op._schema.is_mutable:
                sizes.append(result.nbytes)
            return result

    with Measuring():
        run()
    return sum(sizes) / 1e6


def compare(tokens, repeats, most_floors, compiled=False):
    """Whether the shim is no slower than stock, and within this many passes over q and k."""
    best = {}
    for on in (False, True) * 5:  # alternating, so that a slow spell falls on both
        switch(on)
        one_pass, floor = make_pass(tokens, compiled)
        for name, run in ((on, one_pass), ("floor", floor)):
            best[name] = min(best.get(name, math.inf), microseconds_a_layer(run, repeats))
    ratio, floors = best[False] / best[True], best[True] / best["floor"]
    print(
        f"{'compiled' if compiled else 'eager':9}{tokens:7}{best[False]:11.1f}{best[True]:10.1f}"
        f"{ratio:8.2f}x{best['floor']:11.1f}{floors:9.1f}{most_floors:9}"
    )
    return ratio >= 0.9 and floors <= most_floors  # with room for noise


def profile_compiled(tokens=2048):
    """What a compiled layer's time is made of: each graph here does more of its work."""
    query, key, _ = torch.randn(tokens, sum(WIDTHS)).bfloat16().split(WIDTHS, dim=1)
    table = torch.randn(tokens, HEAD).bfloat16()
    whole, floor = make_pass(tokens, compiled=True)

    def compiled(function):
        graph = torch.compile(function, fullgraph=True, dynamic=False)

        def one_pass():
            for _ in range(LAYERS):
                graph(query), graph(key)

        return one_pass

    runs = {
        "negated in place": floor,
        "negated into new memory": compiled(lambda vectors: -vectors),
        "turned by a ready table": compiled(lambda vectors: rotate(table, vectors, HEAD, True)),
        "with the table gathered too": whole,
    }
    best = dict.fromkeys(runs, math.inf)
    for name, run in list(runs.items()) * 3:
        best[name] = min(best[name], microseconds_a_layer(run, 2))
    print("\ncompiled, q and k               floors")
    for name, taken in best.items():
        print(f"{name:30}{taken / best['negated in place']:8.1f}")


def scaling():
    switch(True)
    passes = [make_pass(tokens, compiled=False)[0] for tokens in (2048, 20480)]
    times = [microseconds_a_layer(each, 3) for each in passes]
    sizes = [allocated_megabytes(each) for each in passes]
    print(
        f"\n20,480 tokens against 2,048: {times[1] / times[0]:.1f}x the time, and "
        f"{sizes[1] / sizes[0]:.1f}x the memory ({sizes[1]:.1f} MB for the whole pass)"
    )
    return times[1] < 15 * times[0] and sizes[1] < 11 * sizes[0]


def main():
    torch.set_num_threads(1)
    with world.vllm_context():
        rotary_module()
    print("mode      tokens   stock us   shim us   ratio   floor us   floors  at most   (a layer)")
    with torch.inference_mode():
        met = [
            compare(2048, 2, 4),
            compare(32, 50, 12),
            compare(1, 300, 12),
            compare(2048, 8, math.inf, compiled=True),  # the same graph on both sides
            scaling(),
        ]
        profile_compiled()
    return 0 if all(met) else 1


if __name__ == "__main__":
    raise SystemExit(main())
