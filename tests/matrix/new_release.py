"""Writes what a new vLLM release changes in the manifest, the landmarks and the list of rows."""

import re

from packaging.version import Version

from rope_shim.core import landmarks, manifest
from tests import environments, forks
from tests.matrix import rows, wrapped_code
from tests.matrix.rows import VLLM_RELEASES, Row

MANIFEST = environments.ROOT / "patches.toml"
_MAY_GO = re.compile(r"model_executor|models|third_party|transformers_utils|benchmarks|[./]_")


def take_in(release):
    """Yields what was done to each patch that the last release needs, or is left to do."""
    row, last = Row(release), Row(VLLM_RELEASES[-1])
    if Version(release) <= Version(last.vllm):
        raise ValueError(f"{release} is not newer than {last.vllm}")
    live = [each.id for each in manifest.builtin().values() if last.expects(each)]
    environment = row.build().install_shim(environments.shim_wheel())
    found = forks.report(environment, "verify", ROPE_SHIM_ENABLE=",".join(live))

    text = MANIFEST.read_text()
    for result in found["patches"]:
        patch_id, stock = result["id"], result["before"]["outcome"]
        if patch_id not in live:
            if stock not in ("right", "absent"):
                yield patch_id, f"LOOK: it is out of range, and its probe is {stock}"
        elif stock in ("right", "absent"):
            text = with_range_ended(text, patch_id, release, is_fixed=stock == "right")
            yield patch_id, f"range ended: unpatched, its probe is {stock}"
        elif result["verdict"] != "fixed":
            why = result["after"]["detail"] or result["reason"]
            yield patch_id, f"REWORK: {result['verdict']} ({why})"
    MANIFEST.write_text(text.replace(f'\nvllm = "{last.vllm}"', f'\nvllm = "{release}"', 1))
    _edit(rows.__file__, rf'({re.escape(last.vllm)})(\n"""\.split)', rf"\1 {release}\2")
    if Version(release).minor != Version(last.vllm).minor:
        entry = f'    "{release}": "{_landmark(row, last)}",\n'
        _edit(landmarks.__file__, r"(_LANDMARKS = \{\n)", rf"\1{entry}")


def with_range_ended(text, patch_id, release, is_fixed):
    entry = re.search(rf'(?ms)^\[patches\."{re.escape(patch_id)}"\]$.*?(?=^\[|\Z)', text)[0]
    bound = release.removesuffix(".0")
    upstream = f"fixed in {release}" if is_fixed else f"its code is gone by {release}"
    ended = re.sub(r'(?m)^(requires = \{ vllm = "[^"<]*)"', rf'\1,<{bound}"', entry)
    ended = re.sub(r'(?m)^upstream = ".*"$', f'upstream = "{upstream}"', ended)
    return text.replace(entry, ended)


def _landmark(row, last):
    """The shortest-named new module of the engine's own, with a config's before any other."""
    files = wrapped_code.modules_on(row)
    new = files.keys() - wrapped_code.modules_on(last).keys()
    new = [each for each in new if not _MAY_GO.search(each) and files[each].stem != "__init__"]
    best = min(new, key=lambda each: (".config." not in each, len(each), each))
    return best.removeprefix("vllm.").replace(".", "/")


def _edit(name, pattern, replacement):
    text, count = re.subn(
        pattern, replacement, (file := environments.ROOT / name).read_text(), count=1
    )
    assert count, f"{name} has no {pattern}"
    file.write_text(text)
