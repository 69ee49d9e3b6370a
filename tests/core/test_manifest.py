import contextlib
import itertools
import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.core import manifest, schema, shipped
from rope_shim.core.errors import ConfigError
from tests.environments import ROOT

PREFIXES = "config model rope mrope media mtp ascend gaudi rbln".split()
RAMP = '[patches."mrope.yarn-ramp"]\n'
OFF = f"# for the canary\n{RAMP}enabled = false\n"
NEW = '[patches."site.fix"]\nversion = 1\nsummary = "s"\nmodule = "fix.py"\nhooks = ["vllm.a"]\n'


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("config") / "site.toml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return manifest.load(str(path)).patches

    load.path = path
    return load


@pytest.mark.parametrize(
    "content",
    [OFF, "\ufeff" + OFF, OFF.replace("\n", "\r\n"), OFF.replace("\n", "\r"), OFF.encode("utf-16")],
)
def test_however_it_was_saved(load, content):
    assert load(content)["mrope.yarn-ramp"].enabled is False
    assert manifest.builtin()["mrope.yarn-ramp"].enabled is None


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (f"{RAMP}enabled = no", 2, "not valid TOML"),
        (f'{RAMP}summary = """open\n\n', 2, "not valid TOML"),
        (f'{RAMP}# enabled\nenabled = "false"', 3, "enabled must be true or false"),
        (f"{RAMP}enable = false", 2, "did you mean 'enabled'"),
        ('\n[patches."mrope.yarn-rmap"]\nenabled = false', 2, "did you mean 'mrope.yarn-ramp'"),
        ("[patches.mrope.yarn-ramp]\nenabled = false", 1, "quoted id"),
        ('[patch."mrope.yarn-ramp"]', 1, "did you mean 'patches'"),
        ("format = 2", 1, "only format = 1"),
        (f'{RAMP}requires = {{ vllm = ">=0.11" }}', 2, "both a lower and an upper bound"),
        (f'{RAMP}requires = {{ vllm = "0.11" }}', 2, "not a range"),
        (f'{RAMP}unless = {{ vllm-ascend = "" }}', 2, "import names"),
        (f'{RAMP}devices = ["cdua"]', 2, "did you mean 'cuda'"),
        (f'{RAMP}hooks = ["vllm"]', 2, "dotted name"),
        (f'{RAMP}needs = ["mrope.yarn-truncate"]', 1, "wait for each other"),
        (f'{RAMP}after = ["mtp.rto"]', 2, "did you mean 'mtp.rot'"),
        (f'{RAMP}kind = "speedup"', 2, "did you mean 'speed-up'"),
        ("lock = 1", 1, "write each pin under [lock]"),
        ("[lock]\nmrope.yarn-ramp = 1", 2, "a quoted id"),
        ('[lock]\n"mrope.yarn-ramp" = "1"', 2, "and its version"),
        pytest.param("\n" + "a." * 100_000 + "a = 1", 2, "limit of 1,000 dots", id="dotted"),
        pytest.param("[" + '"a" . ' * 30_000 + "a]", 1, "limit of 1,000 dots", id="quoted"),
        pytest.param(f"{RAMP}hooks = {['vllm.a'] * 51}", 2, "limit of 50", id="hooks"),
        pytest.param(
            "".join(f'[patches."s.{n}"]\n' for n in range(201)), 1, "limit of 200", id="patches"
        ),
        (NEW, 1, "lacks requires"),
        (b"\n# caf\xe9\n", 2, "not UTF-8"),
    ],
)
def test_a_broken_config_names_the_file_the_line_and_the_cause(load, content, line, cause):
    with pytest.raises(ConfigError) as error:
        load(content)
    assert str(error.value).startswith(f"{load.path}, line {line}: ")
    assert cause in str(error.value)


def test_a_file_that_cannot_be_a_config_is_refused(load, tmp_path):
    with pytest.raises(ConfigError, match="1 MB"):
        load("#" * 1_000_001)
    with pytest.raises(ConfigError, match="nested beyond"):
        load("a = " + "[{a=" * 100_000)
    with pytest.raises(ConfigError, match="No such file"):
        manifest.load(str(tmp_path / "missing.toml"))
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(ConfigError, match="not a regular file"):
            manifest.load(str(path))


def test_the_shipped_patches_are_grouped_by_prefix():
    written = re.findall(r'^\[patches\."(\w+)', (ROOT / "patches.toml").read_text(), re.MULTILINE)
    groups = itertools.groupby(written)  # `after` may move a patch out of its group as it loads
    assert sorted(prefix for prefix, _ in groups) == sorted(PREFIXES)


def test_a_site_may_order_a_shipped_patch_after_any_other(load):
    order = list(load(f'{RAMP}after = ["config.overrides"]'))
    assert order[:3] == ["config.spelling", "config.overrides", "mrope.yarn-ramp"]


def test_a_site_patch_comes_last_and_lies_beside_its_config(load):
    patches = load(NEW + 'requires = { vllm = "==0.18.*" }')
    assert list(patches)[-1] == "site.fix"
    assert patches["site.fix"].module == str(load.path.with_name("fix.py"))


@given(st.binary() | st.text().map(lambda text: RAMP + text))
def test_any_content_loads_or_is_refused_cleanly(load, content):
    with contextlib.suppress(ConfigError):
        assert "mrope.yarn-ramp" in load(content)


@given(
    st.sampled_from(sorted(schema.CONVERTERS)),
    st.sampled_from(["1", "-1", "1.5", "true", '""', '"x"', "[]", "[1]", '["x"]', "{}", "{a=1}"]),
)
def test_any_value_loads_or_is_refused_at_its_line(load, key, value):
    try:
        outcome = list(load(f"{RAMP}{key} = {value}"))
    except ConfigError as error:
        outcome = str(error).split(": ")[0]
    assert outcome in (list(manifest.builtin()), f"{load.path}, line 2")


@pytest.mark.parametrize("patch", manifest.builtin().values(), ids=lambda patch: patch.id)
def test_a_shipped_patch_is_fully_described(patch):
    source = shipped.PACKAGE.parent.joinpath(*patch.module.split(".")).with_suffix(".py")
    for function in (patch.function_for(hook.module) for hook in patch.hooks):
        assert (
            f"def {function}(" in source.read_text() or f"    {function},\n" in source.read_text()
        )
    assert patch.id.split(".")[0] in PREFIXES
    assert all((patch.details, patch.acts, patch.upstream))
    # Its fault has been reported only on GPUs, so no test here can fail without it.
    assert (patch.evidence == "none") == (patch.id == "mrope.interleaved-compile")
    assert not patch.replaces, "it is generated"
    assert "{" not in patch.upstream
    assert all(link.startswith("https://github.com/") for link in patch.links)


@given(st.text("a.[{#'\"\\ \n", max_size=60))
def test_dots_and_brackets_in_text_are_not_nesting(load, text):
    text += "." * 20 + "[" * 20
    comment = text.replace("\n", "")
    patch = load(f"{RAMP}# {comment}\ndetails = {json.dumps(text)}\n")["mrope.yarn-ramp"]
    assert patch.details == text.strip()


def test_a_fault_that_upstream_still_has_links_a_report_or_says_that_none_was_found():
    unfixed = [each for each in manifest.builtin().values() if "not fixed" in each.upstream]
    silent = [each.id for each in unfixed if not (each.links or "no report found" in each.upstream)]
    assert unfixed
    assert silent == []
