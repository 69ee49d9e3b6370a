import torch

from rope_shim.compat.features import rotary_module
from rope_shim.core.swaps import Swaps, Target
from rope_shim.harness import models, world


def test_torch_compile_runs_the_wrappers_around_a_dispatched_method():
    swaps = Swaps()
    positions, query = torch.arange(4), world.noise(4, 32)
    stock, _ = models.make_rope(32, 8, {})(positions, query, query)
    for rank in (1, 2):
        target = Target(rotary_module(), swaps, f"test.{rank}", rank)

        @target.wrap("RotaryEmbedding.forward_native")
        def doubled(original, *args, **kwargs):
            return tuple(2 * each for each in original(*args, **kwargs))

    try:
        compiled = torch.compile(models.make_rope(32, 8, {}), fullgraph=True, backend="aot_eager")
        torch.testing.assert_close(compiled(positions, query, query)[0], 4 * stock)
    finally:
        swaps.undo("test.1")
        swaps.undo("test.2")
