import json
from pathlib import Path

import pytest

from rope_shim import cli
from rope_shim.checking import runner
from rope_shim.cli import check_text
from rope_shim.core.plan import make_plan
from rope_shim.core.settings import Settings
from tests import environments

CONFIGS = Path(__file__).parents[1] / "checking" / "configs"
LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 256,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 4096,
    "rope_theta": 10000,
}


def check(release, model, *args, **variables):
    environment = environments.official(release).install_shim(environments.shim_wheel())
    return environment.run("-m", "rope_shim", "check", model, *args, **variables)


def folder_with(tmp_path, document):
    (tmp_path / "config.json").write_text(json.dumps(document))
    return tmp_path


@pytest.mark.parametrize(
    ("release", "model", "patches"),
    [
        ("0.35.0", "qwen2.5-vl-yarn", ["mrope.yarn-ramp"]),
        ("0.11.0", "gpt-oss", ["rope.yarn-truncate", "rope.yarn-gpt-oss"]),
        ("0.18.0", "ling-2.0", ["rope.bailing-width"]),
    ],
)
@pytest.mark.commands
def test_a_published_model_is_wrong_on_stock_and_right_with_the_shim(release, model, patches):
    process = check(release, CONFIGS / f"{model}.json", "--json")
    assert process.returncode == 0, process.stderr
    report = json.loads(process.stdout)
    assert (report["stock"], report["patched"], report["patches"]) == ("wrong", "right", patches)
    assert report["positions"][-1] == report["max_model_len"] - 1


@pytest.mark.commands
def test_a_deliberate_difference_is_listed_and_exits_0_and_no_remote_code_runs(tmp_path):
    (tmp_path / "remote.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    model = folder_with(tmp_path, {**LLAMA, "auto_map": {"AutoConfig": "remote.Config"}})
    overrides = json.dumps({"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}})
    process = check("0.10.0", model, "--hf-overrides", overrides, "--max-model-len", "6K")
    assert process.returncode == 0, process.stderr
    assert "up to 6,144 tokens" in process.stdout
    assert "dynamic-longest-base" in process.stdout
    assert not (tmp_path / "ran").exists()


def report_of(release, model, *args, **variables):
    process = check(release, model, "--json", *args, **variables)
    assert process.stdout, process.stderr
    return process.returncode, json.loads(process.stdout)


@pytest.mark.commands
def test_a_real_serve_line_is_read_and_a_patch_that_is_off_is_the_cure(tmp_path, capsys):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}
    model = folder_with(tmp_path, {**LLAMA, "rope_theta": 5e5})
    flags = ["-tp", "8", "--trust-remote-code", "--port", "9", "--max-model-len", "auto"]
    flags += ["--hf-overrides", json.dumps({"rope_parameters": yarn})]
    code, report = report_of("0.18.0", model, *flags, ROPE_SHIM_DISABLE="config.overrides")
    assert (code, report["comparison"], report["max_model_len"]) == (1, "model", 16384)
    assert report["faults"]["patched"][0]["cause"] == "theta"
    assert report["cures"] == ["take config.overrides out of ROPE_SHIM_DISABLE"]
    check_text.print_report(make_plan(Settings()), report)
    assert "WRONG, even with rope-shim" in capsys.readouterr().out


@pytest.mark.commands
def test_a_setting_that_nothing_reads_is_unchecked_and_strict_exits_1(tmp_path):
    code, report = report_of(
        "0.13.0", folder_with(tmp_path, {**LLAMA, "rope_twist": 3}), "--strict"
    )
    assert (code, report["patched"]) == (1, "unchecked")
    assert "rope_twist" in report["unchecked_because"][0]


@pytest.mark.commands
def test_the_oldest_release_takes_a_containers_line_beside_a_private_patch(tmp_path):
    (tmp_path / "own.py").write_text("def apply(target):\n    pass\n")
    entry = 'version = 1\nsummary = "Ours"\nmodule = "own.py"\nrequires = { vllm = ">=0.6,<0.7" }\n'
    entry += 'hooks = ["vllm.config"]\n'
    (site := tmp_path / "site.toml").write_text(f'format = 1\n[patches."mtp.own"]\n{entry}')
    model = folder_with(tmp_path, LLAMA)
    process = check("0.6.6", "--model", model, "-tp", "2", ROPE_SHIM_CONFIG=site)
    assert process.returncode == 0, process.stderr
    assert "right, with or without rope-shim" in process.stdout
    site.write_text("format = ")
    process = check("0.6.6", model, ROPE_SHIM_CONFIG=site)
    assert process.returncode == 1
    assert "site.toml" in process.stderr


def test_a_fault_of_checks_own_is_not_exit_1(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "refuse_early", lambda words: 1 / 0)
    assert cli.main(["check", str(tmp_path)]) == 3
    assert "check itself failed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "args", "cause"),
    [
        (None, [], "No such file"),
        ('{"a": ', [], "is not valid JSON"),
        ("GGUF\x03", [], "is GGUF"),
        ("[]", [], "is not a JSON object"),
        pytest.param("[" * 500_000, [], "nested too deeply", id="deep"),
        pytest.param(" " * 10_000_001, [], "is over 10 MB", id="large"),
        ('{"rope_scaling": {"type": "\\u001b[2J\\u009b\\n"}}', [], "unknown rope type"),
        ('{"rope_scaling": {"type": "linear"}}', [], "linear needs factor"),
        ('{"rope_scaling": {"factor": 4}}', [], "a factor but no rope_type"),
        ('{"rope_scaling": "yarn"}', [], "rope_scaling must be an object"),
        ('{"rope_theta": "1e6"}', [], "rope_theta must be a positive number"),
        ('{"max_position_embeddings": 1e12}', [], "over the limit"),
        pytest.param('{"text_config":' * 400 + "{}" + "}" * 400, [], "limit is 32", id="nested"),
        ('{"rope_scaling": {"type": "linear", "factor": 1e4}}', [], "over the limit of 4,096"),
        ('{"seq_length": 1e7, "rope_scaling": {"type": "ntk", "factor": 9}}', [], "scaled context"),
        ('{"text_config": {"num_hidden_layers": 1e9}}', [], "num_hidden_layers in the config"),
        ("{}", ["--hf-overrides", '{"n_routed_experts": 1e9}'], "over the limit of 16,384"),
        ("{}", ["--max-model-len", "999999999999"], "over the limit"),
        ("{}", ["--max-model-len", "0"], "a positive number"),
        ("{}", ["--hf-overrides", "{"], "--hf-overrides is not valid JSON"),
        ("{}", ["--plot", "error.txt"], "ends in .png"),
    ],
)
def test_bad_input_gets_one_printable_line(tmp_path, capsys, content, args, cause):
    if content is not None:
        (tmp_path / "config.json").write_text(content)
    assert cli.main(["check", str(tmp_path), *args]) == 2
    captured = capsys.readouterr()
    (line,) = captured.err.splitlines()
    assert cause in line
    assert line.isprintable()
    assert not captured.out
