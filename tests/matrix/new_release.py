"""Tries every patch on a vLLM release that the ranges may not cover yet."""

import json

from packaging.version import Version

from rope_shim.core import manifest
from tests import environments
from tests.matrix.rows import VLLM_RELEASES, Row


def advice(patch, release, result):
    """What to do about one patch, given its `rope-shim verify` result with the patch forced on."""
    stock_is_fine = result["before"]["outcome"] in ("right", "absent")
    if stock_is_fine:
        return f"needless: unpatched, the probe is {result['before']['outcome']}; end its range"
    if result["verdict"] == "fixed":
        return "in range, and works" if Row(release).expects(patch) else "widen: needed, and works"
    return f"rework: {result['verdict']} ({result['after']['detail'] or result['reason']})"


def try_release(release):
    """Yields (patch id, advice) for the patches that the release before this one needs."""
    older = [each for each in VLLM_RELEASES if Version(each) < Version(release)]
    neighbours = [Row(each) for each in (*older[-1:], release)]
    patches = manifest.builtin()
    live = [each for each, patch in patches.items() if any(r.expects(patch) for r in neighbours)]
    environment = Row(release).build().install_shim(environments.shim_wheel())
    process = environment.run(
        "-m", "rope_shim", "verify", "--json", ROPE_SHIM_ENABLE=",".join(live)
    )
    for result in json.loads(process.stdout)["patches"]:
        if result["id"] in live:
            yield result["id"], advice(patches[result["id"]], release, result)
        elif result["before"]["outcome"] not in ("right", "absent"):
            yield result["id"], f"look again: the probe is {result['before']['outcome']} here"
