"""A slip in the maths of a fix fails its probe, because the reference shares none of it."""

import pytest

from rope_shim.core import manifest
from rope_shim.harness.switches import switched
from rope_shim.patches.mrope import _pass_table
from rope_shim.probing.finding import run_probe
from rope_shim.rotary import scaling
from tests.vendors.states import needs

SLIPS = {
    "rope.longrope-gain": (scaling, "longrope_gain", lambda gain: 3 * gain),
    "rope.yarn-gain": (scaling, "yarn_gain", lambda gain: gain + 0.1),
    "rope.yarn-attn-factor": (scaling, "configured_gain", lambda gain: 3 * gain),
    "rope.yarn-deepseek": (scaling, "unrounded_ramp", lambda ends: (ends[0], ends[1] + 1)),
    "mrope.fused-cpu": (_pass_table, "_column_axes", lambda axes: axes.flip(0)),
}


@pytest.mark.parametrize("patch_id", SLIPS)
def test_a_slip_in_the_fix_fails_its_probe(patch_id, monkeypatch):
    module, name, slip = SLIPS[patch_id]
    right, patch = getattr(module, name), manifest.builtin()[patch_id]
    with switched(ROPE_SHIM_ENABLE="rope.yarn-*"):
        needs(patch_id)
        assert run_probe(patch).outcome == "right"
        monkeypatch.setattr(module, name, lambda *args: slip(right(*args)))
        assert run_probe(patch).outcome == "wrong"
