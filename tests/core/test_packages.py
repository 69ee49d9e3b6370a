import json

import pytest
from packaging.specifiers import SpecifierSet

from rope_shim.core.packages import Package, find_package, locate, with_dates


@pytest.mark.parametrize(
    ("version", "inside"),
    [
        ("0.18.0+empty", True),
        ("0.11.0rc1", True),
        ("0.11.0.dev5+gabc.d20251001", True),
        ("0.35.1.dev12+gabc.rocm700", True),
        ("0.35.0.post1", True),
        ("0.10.2.post2", False),
        ("0.36.0rc1", False),
        ("0.36.0.dev1", False),
    ],
)
def test_a_build_is_judged_as_its_release(version, inside):
    assert Package("vllm", version).within(SpecifierSet(">=0.11.0,<0.36")) is inside


@pytest.mark.parametrize("version", ["", "dev", "0.0.0", "0.1.dev9123+gabc"])
def test_a_placeholder_is_no_release(version):
    assert Package("vllm", version).release is None


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        for folder in ("site", "checkout"):
            monkeypatch.syspath_prepend(tmp_path / folder)

    return write


def record(write, name, version, files="toyllm/__init__.py,,"):
    write(f"site/{name}-1.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
    write(f"site/{name}-1.dist-info/RECORD", files)


@pytest.mark.parametrize("distribution", ["toyllm", "toyllm_cpu", "vendor_llm"])
def test_the_version_is_found_from_the_import_name(write, distribution):
    write("site/toyllm/__init__.py", "raise SystemExit('imported')")
    record(write, "toyllm_plugin", "9", "toyllm_plugin/__init__.py,,\nvendored/toyllm/__init__.py")
    record(write, distribution, "0.32.0")
    assert find_package("toyllm").version == "0.32.0"


def test_of_two_builds_installed_over_each_other_the_files_decide(write):
    write("site/toyllm/__init__.py")
    record(write, "toyllm", "0.35.0")
    record(write, "toyllm_cpu", "0.32.0")
    assert find_package("toyllm").version == ""
    write("site/toyllm/_version.py", "__version__: str\n__version__ = version = '0.32.0'\n")
    assert find_package("toyllm").version == "0.32.0"


def test_a_checkout_does_not_take_the_version_of_the_wheel_it_shadows(write, tmp_path):
    write("checkout/toyllm/__init__.py")
    record(write, "toyllm", "0.18.0")
    assert find_package("toyllm").version == ""
    link = {"url": (tmp_path / "checkout").as_uri(), "dir_info": {"editable": True}}
    write("site/toyllm-1.dist-info/direct_url.json", json.dumps(link))
    assert find_package("toyllm").version == "0.18.0"


def test_a_bare_folder_is_not_a_package_but_may_hold_one(write):
    write("site/toyllm/inner/__init__.py")
    assert find_package("toyllm") is None
    assert locate("toyllm.inner").name == "inner"
    assert locate("toyllm.missing") is None


@pytest.mark.parametrize(
    ("version", "judged"),
    [
        ("0.6.3.dev5496+gabc", "0.9.0"),
        ("0.8.5+gaudi122", "0.9.0"),
        ("0.9.0.1+gaudi122", "0.9.0.1"),
        ("0.6.3.dev54", "0.6.3"),
        ("0.1.dev9123", "None"),
    ],
)
def test_a_fork_far_past_its_tag_is_dated_by_its_files(write, version, judged):
    write("site/vllm/_version.py", f"__version__ = version = '{version}'")
    for module in ("__init__", "v1/core/block_pool", "v1/metrics/reader"):
        write(f"site/vllm/{module}.py")
    assert str(find_package("vllm").release) == judged


def test_habanas_fork_is_known_by_its_files_with_no_number_at_all(write):
    for module in ("__init__", "v1/metrics/reader", "worker/hpu_pooling_model_runner"):
        write(f"site/vllm/{module}.py")
    (package,) = with_dates({"vllm": find_package("vllm")}, {"vllm": "0.36.0"}).values()
    assert (str(package.release), package.untested) == ("0.9.0", False)


def test_vllm_ascends_main_branch_is_dated_by_the_vllm_beside_it(write):
    for name, version in (("vllm", "0.27.1"), ("vllm_ascend", "0.19.1rc2.dev1637")):
        write(f"site/{name}/__init__.py")
        write(f"site/{name}/_version.py", f"__version__ = version = '{version}'")
    package = find_package("vllm_ascend")
    assert str(package) == "vllm_ascend 0.19.1rc2.dev1637 (with the code of 0.27.1)"
    assert package.within(SpecifierSet(">=0.20"))


@pytest.mark.parametrize(("vllm", "dated"), [("0.1.dev1", ""), ("0.36.0", "0.36.0")])
def test_its_main_branch_is_untested_beside_a_vllm_that_it_was_not_tested_with(write, vllm, dated):
    for name, version in (("vllm", vllm), ("vllm_ascend", "0.19.1rc2.dev1637")):
        write(f"site/{name}/__init__.py")
        write(f"site/{name}/_version.py", f"__version__ = version = '{version}'")
    write("site/vllm/config/ec_events.py")
    found = {name: find_package(name) for name in ("vllm", "vllm_ascend")}
    package = with_dates(found, {"vllm": "0.36.0", "vllm_ascend": "0.35.0rc1"})["vllm_ascend"]
    assert (package.taken_for, package.as_numbered.dated) == ("0.35.0", dated)
    assert not package.may_be_within(SpecifierSet("<0.35"))
