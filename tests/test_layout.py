"""The rules of docs/architecture.md."""

import ast
import json
import shutil

import pytest

from rope_shim.core import manifest
from rope_shim.core.shipped import PACKAGE
from tests import environments
from tests.matrix.row import Row

TOOLS = ("harness", "probing", "checking", "cli")
SERVED = "core rotary compat devices host bootstrap patches".split()
CHECK = [f"checking.{each}" for each in "read causes table scores towers logprobs draft".split()]
# By folder, what it may not import.
BARRED = {
    **dict.fromkeys(("host", "patches"), TOOLS),
    **{folder: (*SERVED[SERVED.index(folder) + 1 :], *TOOLS) for folder in SERVED[:4]},
    **{folder: CHECK[CHECK.index(folder) + 1 :] for folder in CHECK[:-1]},
    "harness": TOOLS[1:],
    "probing": TOOLS[2:],
    "probing.reference": (*SERVED, "harness", "probing.fixtures", "probing.probes"),
    "checking": ("probing.fixtures", "probing.probes", "cli"),
}


def imports_in(folder):
    for file in PACKAGE.joinpath(*folder.split(".")).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file.name, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize("folder", BARRED)
def test_imports_point_one_way(folder):
    ours = [each for each in imports_in(folder) if each[1].startswith("rope_shim.")]
    barred = tuple(f"rope_shim.{each}." for each in BARRED[folder])
    assert ours, "there is no such folder"
    assert [each for each in ours if f"{each[1]}.".startswith(barred)] == []


def test_each_patch_has_one_file_and_one_probe():
    def functions(file):
        return (n.name for n in ast.parse(file.read_text()).body if isinstance(n, ast.FunctionDef))

    files = {f"{file.parent.name}.{file.stem}" for file in PACKAGE.glob("patches/*/[!_]*.py")}
    probes = {
        f"{file.stem}.{name}"
        for file in PACKAGE.glob("probing/probes/*.py")
        for name in functions(file)
        if not name.startswith("_")
    }
    assert files == probes == {each.replace("-", "_") for each in manifest.builtin()}


APPLY_ALL = """
import importlib, json, rope_shim, vllm.config, vllm.platforms
from rope_shim.core import manifest, packages
import transformers
transformers.Jais2Config = object  # its module names a class of transformers 5
for patch in manifest.builtin().values():
    patch.load()
    for hook in patch.hooks:
        if hook.module.startswith("vllm.") and packages.locate(hook.module):
            importlib.import_module(hook.module)
patches = rope_shim.status()["patches"]
print(json.dumps([each["id"] for each in patches if each["state"] == "applied"]))
"""


@pytest.mark.commands
def test_every_patch_applies_with_the_tools_deleted(tmp_path):
    row = Row("0.13.0")
    environment = row.build().install_shim(environments.shim_wheel())
    without = shutil.ignore_patterns(*TOOLS)
    shutil.copytree(environment.site_packages / "rope_shim", tmp_path / "rope_shim", ignore=without)
    variables = {"PYTHONPATH": tmp_path, "ROPE_SHIM_ENABLE": "*", "ROPE_SHIM_STRICT": 1}
    process = environment.run("-c", APPLY_ALL, **variables)
    assert process.returncode == 0, process.stderr
    due = [patch.id for patch in manifest.builtin().values() if row.expects(patch)]
    assert json.loads(process.stdout.splitlines()[-1]) == due
