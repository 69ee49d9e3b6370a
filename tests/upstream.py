"""Runs vLLM's own rope, config and draft tests, from its sdist, with the shim off and on."""

import os
import re
import tarfile
import tempfile
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from pip._internal.models.index import PyPI

from tests import environments

RELEASES = ["0.11.0", "0.35.0"]
INDEX = f"{os.environ.get('PIP_INDEX_URL', PyPI.simple_url).rstrip('/')}/vllm/"
WANTED = re.compile(r"rope|rotary|mtp|eagle|hf_overrides|qwen3_5_quantization|^test_config\.py$")
# They start a server or an engine, or are for a GPU's kernels.
LEFT_OUT = re.compile(
    r"/(e2e|distributed|compile|kernels|attention|multimodal|speculators|rocm|\w+_connector)/"
)
SIDES = {"stock": {"ROPE_SHIM_DISABLE": "all"}, "shim": {}}


def sources(release):
    home = environments.HOME / "upstream"
    with environments.lock("upstream"):
        if not (home / f"vllm-{release}").exists():
            page = urllib.request.urlopen(INDEX).read().decode()
            link = re.search(rf'href="([^"#]*/vllm-{release}\.tar\.gz)', page)[1]
            file, _ = urllib.request.urlretrieve(urllib.parse.urljoin(INDEX, link))
            with tarfile.open(file) as archive:
                tests = [each for each in archive if each.name.split("/")[1:2] == ["tests"]]
                archive.extractall(home, tests, filter="data")
    return home / f"vllm-{release}"


def compare(release):
    """The tests that pass on stock vLLM and not with the shim, and how many pass on stock."""
    environment = environments.official(release).install_shim(environments.shim_wheel())
    root = sources(release)
    files = [each for each in sorted(root.glob("tests/**/test_*.py")) if WANTED.search(each.name)]
    files = [each for each in files if not LEFT_OUT.search(str(each.relative_to(root)))]

    def passing(variables):
        with tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.xml")
            # Its conftest needs a GPU's libraries. A test that needs a fixture from it fails twice.
            options = ["--noconftest", "--continue-on-collection-errors", "-pno:cacheprovider"]
            options += [f"--junitxml={report}", f"--rootdir={root}", f"--basetemp={folder}/tmp"]
            environment.run("-m", "pytest", *options, *files, PYTHONPATH=root, **variables)
            cases = ElementTree.parse(report).iter("testcase")
            return {
                f"{each.get('classname')}::{each.get('name')}" for each in cases if not len(each)
            }

    with ThreadPoolExecutor() as pool:
        stock, shim = pool.map(passing, SIDES.values())
    return sorted(stock - shim), len(stock)
