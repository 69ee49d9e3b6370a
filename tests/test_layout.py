"""The rules of docs/architecture.md."""

import ast
import json
import shutil

import pytest

from rope_shim.core import manifest
from rope_shim.core.shipped import PACKAGE
from tests import environments

PATCH_FILES = sorted(PACKAGE.glob("patches/*/*.py"))
OLD_PATHS = {PACKAGE / "rotary/reference.py", PACKAGE / "patches/testbed.py"}
SERVED = [
    file
    for folder in ("core", "host", "compat", "rotary", "devices", "patches")
    for file in sorted((PACKAGE / folder).rglob("*.py"))
    if file not in OLD_PATHS
]
PROBE_CODE = ("rope_shim.probing.fixtures", "rope_shim.probing.reference", "rope_shim.checking")
PROBE_CODE += ("rope_shim.rotary.reference", "rope_shim.patches.testbed")


def imports_outside_probes(file):
    body = ast.parse(file.read_text()).body
    fix = [node for node in body if getattr(node, "name", "") != "probe"]
    for node in (each for top in fix for each in ast.walk(top)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_a_file_under_a_prefix_is_a_patch_or_shared_fix_code():
    found = {f"{file.parent.name}.{file.stem}" for file in PATCH_FILES if file.name[0] != "_"}
    assert found == {patch_id.replace("-", "_") for patch_id in manifest.builtin()}


def test_no_fix_imports_a_fixture_or_the_reference():
    imported = [(file.name, name) for file in SERVED for name in imports_outside_probes(file)]
    assert [each for each in imported if each[1].startswith(PROBE_CODE)] == []


def test_the_reference_imports_no_fix():
    files = PACKAGE.glob("probing/reference/*.py")
    ours = {name for f in files for name in imports_outside_probes(f) if "rope_shim" in name}
    assert ours
    assert [name for name in ours if not name.startswith("rope_shim.probing.reference")] == []


@pytest.mark.parametrize("text", ["accepts(", "if target.module.__name__", "if target.module is"])
def test_a_patch_asks_compat_about_releases_and_the_manifest_about_hooks(text):
    assert [file.name for file in PATCH_FILES if text in file.read_text()] == []


APPLY_ALL = """
import importlib, json, sys, rope_shim, vllm.config, vllm.platforms
from rope_shim.core import manifest, packages
for patch in manifest.builtin().values():
    patch.load()
    for hook in patch.hooks:
        if hook.module.startswith("vllm.") and packages.locate(hook.module):
            importlib.import_module(hook.module)
states = [each["state"] for each in rope_shim.status()["patches"]]
print(json.dumps([states, [name for name in sys.modules if name.startswith("rope_shim")]]))
"""


def test_applying_every_patch_loads_no_fixture_and_survives_their_loss(tmp_path):
    """Each row of the matrix also checks this, for the patches that apply there."""
    environment = environments.official("0.13.0").install_shim(environments.shim_wheel())
    copy = shutil.copytree(environment.site_packages / "rope_shim", tmp_path / "rope_shim")
    for folder in ("fixtures", "reference"):
        (copy / "probing" / folder / "__init__.py").write_text("raise RuntimeError('broken')")
    process = environment.run("-c", APPLY_ALL, PYTHONPATH=tmp_path, ROPE_SHIM_ENABLE="*")
    assert process.returncode == 0, process.stderr
    states, modules = json.loads(process.stdout.splitlines()[-1])
    assert "failed" not in states
    assert states.count("applied") > 15
    assert {patch.module for patch in manifest.builtin().values()} <= set(modules)
    assert [name for name in modules if name.startswith(PROBE_CODE)] == []
