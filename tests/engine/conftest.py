"""Runs the scripts in scripts/ beside the whole engine."""

import json
from pathlib import Path

import pytest

from tests import environments

SCRIPTS = Path(__file__).with_name("scripts")


class Engine:
    def __init__(self, environment, scratch, **variables):
        self.environment, self.scratch, self._variables = environment, scratch, variables

    def attempt(self, script, job, launcher=(), **variables):
        usual = {"PYTHONPATH": SCRIPTS, "VLLM_CACHE_ROOT": self.scratch / "cache"}
        variables = {**usual, **self._variables, **variables}
        return self.environment.run(
            SCRIPTS / script, json.dumps(job), launcher=launcher, **variables
        )

    def run(self, script, job, **variables):
        process = self.attempt(script, job, **variables)
        results = [line for line in process.stdout.splitlines() if line.startswith("RESULT ")]
        assert results, process.stdout[-4000:] + process.stderr[-4000:]
        return {**json.loads(results[-1].removeprefix("RESULT ")), "stderr": process.stderr}


@pytest.fixture(scope="session")
def engine(tmp_path_factory):
    environment = environments.engine().install_shim(environments.shim_wheel())
    return Engine(environment, tmp_path_factory.mktemp("engine"))


@pytest.fixture(scope="session")
def older_engine(tmp_path_factory):
    environment = environments.older_engine().install_shim(environments.shim_wheel())
    libraries = environments.older_engines_libraries(environment)
    return Engine(environment, tmp_path_factory.mktemp("older"), LD_PRELOAD=libraries)


@pytest.fixture(scope="session")
def qwen_vl(engine):
    """A tiny random Qwen2.5-VL with YaRN, a prompt, and transformers' log-probs for it."""
    folder = str(engine.scratch / "qwen-vl")
    return {"model": folder, **engine.run("write_qwen_vl.py", {"folder": folder})}


def score(engine, qwen_vl, options, **variables):
    """Runs the prompt, and adds the mean error of its log-probs to the result."""
    options = {
        "model": qwen_vl["model"],
        "limit_mm_per_prompt": {"image": 0, "video": 0},
        **options,
    }
    job = {"options": options, "prompts": [qwen_vl["prompt"]], "max_tokens": 1, "score": True}
    result = engine.run("generate.py", job, **variables)
    errors = [abs(got - want) for got, want in zip(result["logprobs"], qwen_vl["logprobs"])]
    assert len(errors) == len(qwen_vl["prompt"]) - 1
    return {**result, "error": sum(errors) / len(errors)}


@pytest.fixture(scope="session")
def smollm2(engine):
    """A trained model that no patch changes. This download is the tests' one use of the network."""
    code = (
        "from huggingface_hub import snapshot_download as get; "
        "files = ['*.json', 'model.safetensors']; "
        "print(get('HuggingFaceTB/SmolLM2-135M-Instruct', allow_patterns=files))"
    )
    process = engine.environment.run("-c", code, HF_HUB_OFFLINE=0)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()[-1]
