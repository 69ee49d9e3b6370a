from rope_shim.core.errors import StandDown
from rope_shim.patches import releases, testbed
from rope_shim.probing import Finding, NotApplicable, defect_if_raises


def apply(target):
    if not releases.accepts(target.module.get_rope, "max_position"):
        raise StandDown("another get_rope")
    target.add("RotaryEmbedding.table_length", lambda rope: len(rope.cos_sin_cache))


def probe():
    import torch

    if not hasattr(releases.rotary_module(), "RotaryEmbedding"):
        raise NotApplicable("no rope")
    with testbed.vllm_context(), releases.private_cache():
        rope = releases.get_rope(32, 64, {}, neox=True, dtype=torch.float32)
    with defect_if_raises(AttributeError):
        return Finding.check(rope.table_length() == releases.arguments(lambda n=64: n)["n"], "rows")
