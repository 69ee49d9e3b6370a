"""Real installs, every way that the README offers."""

import shutil
import subprocess
import sys
from fnmatch import fnmatch
from functools import partial
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from tests import environments
from tests.environments import ROOT, Environment
from tests.toy import Site, wrapping

pytestmark = pytest.mark.installs
SOURCES = "rope_shim rope_shim.pth rope_shim.start patches.toml setup.py setup.cfg pyproject.toml"


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    folder.mkdir()
    copy_tree = partial(shutil.copytree, ignore=shutil.ignore_patterns("__pycache__"))
    for name in [*SOURCES.split(), "MANIFEST.in", "README.md", "LICENSE"]:
        (copy_tree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test", "--no-gpg-sign"]):
        subprocess.run([*git, *command], check=True)
    return folder


def new_venv(folder, python=sys.executable):
    environments.uv("venv", "--python", python, folder)
    return Environment(folder)


def assert_patches(venv, folder):
    folder.mkdir()
    site = Site(venv, folder)
    site.add_patch("site.double", wrapping("Layer.forward", "2 * y"))
    assert site.output("from optimum.toy.layers import Layer; print(Layer().bound(1))") == "2"
    listing = subprocess.check_output([venv.path / "bin" / "rope-shim", "status"], text=True)
    assert "mrope.yarn-ramp" in listing


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("form", ["wheel", "sdist", "git", "editable"])
def test_installs_patches_and_leaves_nothing(installer, form, checkout, tmp_path):
    venv = new_venv(tmp_path / "venv")
    wheel = environments.shim_wheel()
    source = {
        "wheel": [wheel],
        "sdist": list(wheel.parent.glob("*.tar.gz")),
        "git": [f"git+{checkout.as_uri()}"],
        "editable": ["-e", checkout],
    }[form]
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", venv.python]

    if installer == "pip":
        subprocess.run([*pip, "install", *source], check=True)
    else:
        venv.install(*source)
    assert_patches(venv, tmp_path / "site")

    if installer == "pip":
        subprocess.run([*pip, "uninstall", "--yes", "rope-shim"], check=True)
    else:
        environments.uv("pip", "uninstall", "--python", venv.python, "rope-shim")
    left = [path.name for path in venv.path.rglob("*rope[-_]shim*")]
    # uv forgets the bytecode of setuptools' editable finder. Without its source it never runs.
    forgotten = "__editable___rope_shim_*_finder.*.pyc" if installer == "uv" else ""
    assert [name for name in left if not fnmatch(name, forgotten)] == []
    assert venv.run("-c", "pass").stderr == ""


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.12", "3.13"])
def test_every_supported_python_with_the_oldest_wrapt(version, tmp_path):
    from_pyenv = sorted(ROOT.home().glob(f".pyenv/versions/{version}.*/bin/python"))
    python = from_pyenv[-1] if from_pyenv else shutil.which(f"python{version}")
    if (
        python is None
        or subprocess.run([python, "-V"], capture_output=True, check=False).returncode
    ):
        pytest.skip(f"no Python {version} on this machine")
    venv = new_venv(tmp_path / "venv", python)
    venv.install(environments.shim_wheel(), "wrapt==1.16.0")
    assert_patches(venv, tmp_path / "site")


def test_requirements_cannot_disturb_a_vendors_venv(shim_venv):
    (shim,) = metadata.distributions(name="rope-shim", path=[str(shim_venv.site_packages)])
    required = [Requirement(line) for line in shim.requires if "extra" not in line]
    pure_python = {"packaging", "importlib-metadata", "tomli", "tomli-w"}
    assert {each.name for each in required} == {"wrapt", *pure_python}
    assert {bound.operator for each in required for bound in each.specifier} == {">="}
