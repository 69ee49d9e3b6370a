from rope_shim.patches import testbed
from rope_shim.probing import Finding
from rope_shim.rotary import reference


def apply(target):
    @target.wrap("RotaryEmbedding._compute_inv_freq")
    def at_least_10000(original, rope, base):
        return original(rope, max(base, 10000))


@testbed.vllm_context()
def probe():
    rope = testbed.make_rope(64, 128, {"rope_theta": 100})
    positions, query = testbed.spread_positions(128, 8), testbed.noise(8, 64)
    want = reference.rotate(query, positions, reference.frequencies(64, 10000), 64)
    got, _ = rope(positions, query.clone(), query.clone())
    return Finding.measured(reference.relative_error(got, want))
