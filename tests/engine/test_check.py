"""`check --engine` finds what is planted in a real engine, and nothing in a sound one."""

import itertools
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests import environments
from tests.census import engine as census
from tests.engine.builds import Build

pytestmark = pytest.mark.engine
QWEN = "Qwen3ForCausalLM"
FAMILIES = [
    QWEN,
    "Olmo3ForCausalLM",
    "Phi3ForCausalLM",
    "Cohere2ForCausalLM",
    "Qwen2VLForConditionalGeneration",
]
SETTINGS = {
    "bfloat16": ["--dtype=bfloat16"],
    "float16": ["--dtype=float16", "--block-size=32"],
    "float32": ["--dtype=float32", "--max-num-batched-tokens=300"],
    "fp8 cache": ["--dtype=bfloat16", "--kv-cache-dtype=fp8"],
}
# The step that must be named, and the position.
PLANTS = {
    "in_kernel": ("long prompt", range(257, 300)),
    "in_decode": ("decode", range(1536, 1540)),
    "in_cache_hit": ("cache hit", range(1100, 1200)),
    "between_neighbours": ("batch", range(120)),
    "at_the_edge_of_a_chunk": ("long prompt", [1024]),
    "not_a_number": ("long prompt", range(1376, 1402)),  # the kernel spreads it over a tile
}


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    wanted = [(name, census.KINDS[name][0]) for name in FAMILIES]
    files = census.write_configs(tmp_path_factory.mktemp("configs"), wanted)
    return {name: file for (name, _), file in files.items()}


def job(file, *flags, **more):
    return {"words": [file, "--enforce-eager", *flags], "tokens": census.TOKENS, **more}


@pytest.fixture(scope="module")
def planted(configs):
    return Build().run({name: job(configs[QWEN], plant=name) for name in PLANTS})


@pytest.mark.parametrize("name", PLANTS)
def test_a_planted_fault_is_found_at_its_step(name, planted):
    found, (step, positions) = planted[name]["patched"], PLANTS[name]
    assert (found["verdict"], found["step"]) == ("wrong", step)
    assert found["first_wrong"] in positions


def test_a_fault_in_the_drafts_input_is_found_at_its_step(tmp_path):
    (file,) = census.write_configs(tmp_path, [("Glm4MoeForCausalLM", "plain")]).values()
    flags = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}')
    found = Build().run({"draft": job(file, *flags, plant="in_drafts_state")})["draft"]["patched"]
    assert (found["verdict"], found["step"]) == ("wrong", "draft after a cache hit")


@pytest.fixture(scope="module")
def sound(configs):
    pairs = itertools.product(FAMILIES, SETTINGS)
    return Build().run({f"{a} {b}": job(configs[a], *SETTINGS[b]) for a, b in pairs})


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_sound_engine_is_never_wrong(family, settings, sound):
    found = sound[f"{family} {settings}"]["patched"]
    if "FP8 KV cache on CPU requires" in str(found["steps"][0]["reason"]):
        assert found["verdict"] == "unchecked"
        pytest.skip("this CPU has no AVX-512, and so no FP8 cache")
    assert all(step["error"] is not None for step in found["steps"]), found["steps"]
    assert found["verdict"] in (("right", "unchecked") if "fp8" in settings else ("right",))


def test_it_looks_further_when_asked(configs):
    """Transformers then runs in chunks, with its cache."""
    flags = ("--hf-overrides", '{"max_position_embeddings": 16384}')
    found = Build().run({"far": {**job(configs[QWEN], *flags), "tokens": 7000}})["far"]
    assert (found["patched"]["verdict"], found["patched"]["steps"][0]["errors"][-1][0]) == (
        "right",
        6999,
    )


class Command:
    """The real command, with a temporary folder of its own."""

    def __init__(self, engine, scratch):
        self.environment, self.scratch = engine.environment, scratch
        self.variables = {"TMPDIR": scratch, "HOME": scratch, "VLLM_CACHE_ROOT": scratch}

    def words(self, file, *flags):
        return ["-m", "rope_shim", "check", file, "--enforce-eager", "--engine-tokens=1100", *flags]

    def run(self, file, *flags, **variables):
        variables = {**self.variables, "TORCHDYNAMO_DISABLE": 1, **variables}
        return self.environment.run(*self.words(file, *flags), **variables)

    def leftovers(self):
        def is_ours(process):
            try:
                return f"TMPDIR={self.scratch}".encode() in (process / "environ").read_bytes()
            except OSError:
                return False

        return [*self.scratch.iterdir(), *filter(is_ours, Path("/proc").glob("[0-9]*"))]


@pytest.fixture
def command(engine, tmp_path_factory):
    return Command(engine, tmp_path_factory.mktemp("t"))  # a socket's path must be short


def test_latent_attention_is_wrong_on_stock_and_right_with_the_shim(command, tmp_path):
    (file,) = census.write_configs(tmp_path, [("DeepseekV3ForCausalLM", "plain")]).values()
    process = command.run(file, "--json")
    report = json.loads(process.stdout)
    assert (process.returncode, report["stock"], report["patched"]) == (0, "wrong", "right")
    assert report["patches"] == ["rope.cpu-kernel"]
    assert report["engine"]["stock"]["without_engine"] == "right"
    assert "look at a kernel or the runner" in report["faults"]["stock"][0]["detail"]
    assert "in the engine on stock vLLM: decode" in process.stderr
    for private in (str(tmp_path), str(command.scratch), f"{socket.gethostname()}:"):
        assert private not in process.stdout
    assert command.leftovers() == []


def test_an_engine_that_cannot_start_is_unchecked_and_says_why(command, configs):
    process = command.run(configs[QWEN], "--strict", "--tensor-parallel-size=3")
    assert process.returncode == 1
    assert "unchecked, see below" in process.stdout
    assert "could not start the engine" in process.stdout


def test_an_engine_that_hangs_is_given_up(command, configs):
    report = json.loads(command.run(configs[QWEN], "--json", "--engine-timeout=1").stdout)
    assert report["patched"] == "unchecked"
    assert "no answer within 1 s" in report["unchecked_because"][0]
    assert command.leftovers() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
def test_a_run_that_is_stopped_leaves_nothing_behind(number, command, configs):
    shared = set(os.listdir("/dev/shm"))
    process = subprocess.Popen(
        [command.environment.python, *command.words(configs[QWEN], "--tensor-parallel-size=2")],
        env=environments.clean_environ(**command.variables, VLLM_CPU_OMP_THREADS_BIND="nobind"),
        cwd=command.environment.path,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert any("in the engine" in line for line in process.stderr)
    assert len(command.leftovers()) > 3
    process.send_signal(number)
    assert (process.wait(), process.stderr.read()) == (130, "")
    time.sleep(1)  # until the workers are reaped
    assert command.leftovers() == []
    assert set(os.listdir("/dev/shm")) <= shared
