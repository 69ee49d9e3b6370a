"""The MRoPE with YaRN that the three YaRN probes share: Qwen2.5-VL's, with a shorter table."""

from __future__ import annotations

from typing import Any

from rope_shim.patches import releases, testbed
from rope_shim.probing import Finding, NotApplicable
from rope_shim.rotary import reference
from rope_shim.rotary.sections import frequency_axes

HEAD, THETA, FACTOR, TRAINED, SECTIONS = 128, 1e6, 4.0, 1024, [16, 24, 24]


def require_native_yarn() -> None:
    if not releases.accepts(releases.rotary_module().MRotaryEmbedding.__init__, "scaling_factor"):
        raise NotApplicable("this release's MRoPE has no YaRN")


def stepping_over_truncate_crash() -> Any:
    return testbed.replaced(releases.rotary_module().MRotaryEmbedding, "truncate", True)


def build(**settings: Any) -> Any:
    parameters = {
        "rope_type": "yarn",
        "rope_theta": THETA,
        "factor": FACTOR,
        "original_max_position_embeddings": TRAINED,
        "mrope_section": SECTIONS,
    }
    return testbed.make_rope(HEAD, int(TRAINED * FACTOR), {**parameters, **settings})


def measure(rope: Any) -> Finding:
    positions = testbed.spread_positions(int(TRAINED * FACTOR), 3, 16)
    query = testbed.noise(16, 2 * HEAD)
    want = reference.rotate(
        query,
        positions,
        reference.yarn_frequencies(HEAD, THETA, FACTOR, TRAINED),
        HEAD,
        gain=reference.yarn_gain(FACTOR),
        axes=frequency_axes(SECTIONS),
    )
    got, _ = rope(positions, query.clone(), query.clone())
    return Finding.measured(reference.relative_error(got, want))
