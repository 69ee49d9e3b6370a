"""Real releases under numbers of their own, and with changes of their own."""

import json
import re
import shutil

import pytest
import tomllib

from tests import environments, forks
from tests.forks import report, those
from tests.matrix import backtest, rows
from tests.matrix.row import Row

pytestmark = pytest.mark.commands
ACTIVE = "will-apply", "conditional"
RAMP, MROPE = "mrope.yarn-ramp", "model_executor/layers/rotary_embedding/mrope.py"


def official(release):
    return environments.official(release).install_shim(environments.shim_wheel())


def active(environment, **variables):
    return those(report(environment, "status", **variables), "state", *ACTIVE)


def with_another_mrope(text):
    """Its constructor is no longer the one that was tested, and has the same fault."""
    return re.sub(r"( +)self.cache_max_position_num = ", r"\1self.own = 1\n\g<0>", text, count=1)


@pytest.mark.parametrize(
    "version", [forks.HIDDEN, "0.99.0rc1.dev4", "2.4.0+acme", "26.11", "0.9.0"]
)
def test_the_files_decide_whatever_the_number(version, tmp_path):
    environment = official("0.35.0")
    found = report(environment, "status", **forks.renumbered(environment, tmp_path, version))
    true = report(environment, "status")
    assert (found["fingerprint"], found["problems"]) == (true["fingerprint"], [])
    assert found["untested"]["taken_for"] == {"vllm": "0.35.0"}
    assert set(found["untested"]["carried"]) == those(true, "state", *ACTIVE)
    assert true["untested"] is None


@pytest.mark.parametrize("name", ["0.11.0", "0.35.0", "ascend-0.23.0-A2-standin"])
def test_a_build_for_another_device_gets_what_the_cuda_wheel_gets(name, tmp_path):
    row = rows.find_row(name)
    environment = row.build().install_shim(environments.shim_wheel())
    forks.edited(environment, tmp_path, {})
    for folder in ("vllm_flash_attn/layers", "third_party"):
        shutil.rmtree(tmp_path / "vllm" / folder)
    variables = dict(row.variables)
    variables["PYTHONPATH"] = f"{tmp_path}:{variables.get('PYTHONPATH', tmp_path)}"
    assert report(environment, "status", **variables)["untested"]["left_out"] == []


def test_verify_finds_the_same_patches_fixed_with_the_version_hidden():
    assert backtest.unlike_when_hidden(Row("0.11.0")) == []


def test_the_switches_and_a_lock_still_rule(tmp_path):
    environment = official("0.35.0")
    hidden = forks.renumbered(environment, tmp_path)
    usual = active(environment, **hidden)
    assert active(environment, **hidden, ROPE_SHIM_DISABLE=RAMP) == usual - {RAMP}
    assert active(environment, **hidden, ROPE_SHIM_ENABLE="*") == usual  # no opt-in is carried
    (site := tmp_path / "site.toml").write_text(f'[lock]\n"{RAMP}" = 1\n')
    assert active(environment, **hidden, ROPE_SHIM_CONFIG=site) == {RAMP}
    site.write_text(f'[patches."{RAMP}"]\nrequires = {{ vllm = ">=0.11,<0.36" }}\n')
    assert active(environment, **hidden, ROPE_SHIM_CONFIG=site) == usual - {RAMP}


def test_a_sites_range_for_its_own_number_still_holds(tmp_path):
    environment = official("0.35.0")
    own = forks.renumbered(environment, tmp_path, "2.4.0")
    (site := tmp_path / "site.toml").write_text(
        '[patches."mtp.recycle-minimax"]\nenabled = true\nrequires = { vllm = "==2.4.*" }\n'
    )
    assert "mtp.recycle-minimax" in active(environment, **own, ROPE_SHIM_CONFIG=site)


def test_a_patch_whose_module_has_gone_is_left_out_and_nothing_fails(tmp_path):
    environment = official("0.35.0")
    fork = forks.edited(environment, tmp_path, {})
    (tmp_path / "vllm" / "model_executor" / "models" / "ernie_mtp.py").unlink()
    found = report(environment, "status", **fork, ROPE_SHIM_STRICT=1)
    assert found["untested"]["left_out"] == ["mtp.position-zero", "mtp.ernie-norm"]
    assert found["problems"] == []
    (problem,) = report(environment, "status", **fork, ROPE_SHIM_ENABLE="mtp.ernie-norm")[
        "problems"
    ]
    assert "has moved" in problem


def test_what_the_site_asked_for_and_does_not_get_is_said(tmp_path):
    environment = official("0.35.0")
    (site := tmp_path / "site.toml").write_text(
        '[patches."mtp.recycle-minimax"]\nenabled = true\n'
        f'[patches."{RAMP}"]\nhooks = ["vllm.config"]\n'
    )
    variables = {**forks.renumbered(environment, tmp_path), "ROPE_SHIM_CONFIG": site}
    said = environment.run("-m", "rope_shim", "status", **variables).stderr
    assert re.findall(r"build (\S+) applies only if", said) == [RAMP, "mtp.recycle-minimax"]


FAILING = """
import sys, types, rope_shim
from rope_shim.bootstrap import ENGINE
from rope_shim.patches.mrope import yarn_ramp
yarn_ramp.apply = lambda target: 1 / 0
name = "vllm.model_executor.layers.rotary_embedding.mrope"
sys.modules[name] = types.ModuleType(name)
ENGINE.sync()
print({each["id"]: each["state"] for each in rope_shim.status()["patches"]}["mrope.yarn-ramp"])
"""


def test_a_carried_patch_that_raises_stands_down_unless_it_was_named(tmp_path):
    environment = official("0.35.0")
    strict = {**forks.renumbered(environment, tmp_path), "ROPE_SHIM_STRICT": 1}
    process = environment.run("-c", FAILING, **strict)
    assert process.stdout.strip() == "stood-down", process.stderr
    assert f"{RAMP} does not fit this untested build" in process.stderr
    assert (
        f"{RAMP} failed" in environment.run("-c", FAILING, **strict, ROPE_SHIM_ENABLE=RAMP).stderr
    )


def test_a_fork_keeps_the_fixes_that_it_carried_back(tmp_path):
    environment, later = official("0.18.0"), official("0.35.0").site_packages / "vllm"
    files = ["model_executor/models/deepseek_mtp.py", "model_executor/models/glm4_moe_mtp.py"]
    changes = {name: lambda _, name=name: (later / name).read_text() for name in files}
    fork = forks.edited(environment, tmp_path, changes)
    (tmp_path / "vllm" / "config" / "engram.py").touch()  # 0.30's landmark
    found = report(environment, "status", **fork)["untested"]
    assert found["taken_for"] == {"vllm": "0.18.0"}
    assert {"mtp.recycle-deepseek", "mtp.recycle-glm"} <= set(found["left_out"])
    assert {RAMP, "config.spelling", "rope.yarn-gain"} <= set(found["carried"])


def test_adapt_proves_a_patch_for_this_code_and_for_no_other(tmp_path):
    environment = official("0.11.0")
    fork = forks.edited(environment, tmp_path, {MROPE: with_another_mrope})
    said = " ".join(environment.run("-m", "rope_shim", "status", **fork).stdout.split())
    assert f"left out, which `rope-shim adapt` tries: {RAMP}" in said

    process = environment.run("-m", "rope_shim", "adapt", **fork)
    assert RAMP in tomllib.loads(process.stdout)["patches"], process.stderr
    (site := tmp_path / "site.toml").write_text(process.stdout)
    assert RAMP in active(environment, **fork, ROPE_SHIM_CONFIG=site)
    with (tmp_path / "vllm" / MROPE).open("a") as file:
        file.write("\nLATER = 1\n")
    assert RAMP not in active(environment, **fork, ROPE_SHIM_CONFIG=site)


def test_check_names_a_patch_that_was_left_out_and_would_cure_the_model(tmp_path):
    environment = official("0.11.0")
    fork = forks.edited(environment, tmp_path, {MROPE: with_another_mrope})
    model = environments.ROOT / "tests" / "checking" / "configs" / "qwen2.5-vl-yarn.json"
    found = report(environment, "check", model, **fork)
    assert found["patched"] == "wrong"
    assert f"`rope-shim adapt`, which tries {RAMP}" in found["cures"], json.dumps(found["faults"])
