"""Runs the census on a release, stock and patched, with the newest transformers as the oracle."""

import hashlib
import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests import environments
from tests.census import subjects
from tests.environments import HOME, ROOT
from tests.matrix import digests
from tests.matrix.mixed_rows import MIXED_ROWS
from tests.matrix.rows import find_row

RELEASES = ["0.8.5.post1", "0.11.0", "0.13.0", "0.18.0", "0.23.0", "0.28.0", "0.35.0"]
MIXED = [row.name for row in MIXED_ROWS]
ORACLE, OLDER_ORACLE = "transformers==5.27.1", "transformers==4.57.6"
TOOLS = ["llamafactory==0.9.5", "ms-swift==4.6.0", "unsloth==2026.10.9"]
# What `make test` runs: one of each way to build or misread a rope.
DOZEN = [
    *(
        f"{name}ForCausalLM"
        for name in "Llama Qwen3 Mixtral Gemma3 Olmo3 Phi3 GptOss DeepseekV3 MiniCPM3 Glm4".split()
    ),
    "GPTNeoXForCausalLM",
    "Qwen2_5_VLForConditionalGeneration",
    "tower Qwen2_5_VLForConditionalGeneration",
    "encoder ModernBertModel",
    "draft Glm4MoeForCausalLM",
]
SIDES = {"stock": {"ROPE_SHIM_DISABLE": "all"}, "patched": {}}
_QUIET = {
    "OMP_NUM_THREADS": 1,
    "TORCHDYNAMO_DISABLE": 1,
    "TRITON_INTERPRET": 1,  # some models turn q and k in a kernel of their own
    "VLLM_LOGGING_LEVEL": "ERROR",
    "TRANSFORMERS_VERBOSITY": "error",
}


def oracle():
    def fill(environment):
        environment.install(ORACLE, "pillow")

    return environments.build_once("oracle", [ORACLE], fill).install_shim(environments.shim_wheel())


def older_oracle():
    """It saves configs as transformers 4 does, and holds the tuning tools' code."""

    def fill(environment):
        environment.install(OLDER_ORACLE)
        environment.install("--no-deps", *TOOLS)

    return environments.build_once("oracle-4", [OLDER_ORACLE, *TOOLS], fill)


def script(environment, module, *args, **variables):
    """Only `tests` is put on the path, so that the installed shim is the one that runs."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tests").symlink_to(ROOT / "tests")
        path = ":".join(filter(None, [folder, variables.pop("PYTHONPATH", "")]))
        variables = {"timeout": 3600, **_QUIET, **variables, "PYTHONPATH": path}
        process = environment.run("-m", module, *args, **variables)
    if process.returncode:
        raise ChildProcessError(f"{module} died: {process.stderr[-3000:]}")


def miniatures(architectures):
    """They are kept until the code that writes them changes."""
    writers = ("tests.census.write_miniatures", "tests.census.saving")
    sources = sorted({file for each in writers for file in digests.imported_files(each)})
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + ORACLE.encode()).hexdigest()
    home = HOME / "census" / digest[:12]
    with environments.lock("census"):
        for stale in set(home.parent.glob("*")) - {home}:
            shutil.rmtree(stale)
        if missing := [n for n in architectures if not (home / n / "answers.pickle").exists()]:
            environment = oracle()
            if any(subjects.split(each)[0] == subjects.MODEL for each in missing):
                home.mkdir(parents=True, exist_ok=True)
                for each in (older := older_oracle(), environment):
                    script(each, "tests.census.saving", older.site_packages, home)
            with ThreadPoolExecutor() as pool:
                halves = filter(None, (missing[::2], missing[1::2]))
                list(
                    pool.map(
                        lambda some: script(
                            environment, "tests.census.write_miniatures", home, *some
                        ),
                        halves,
                    )
                )
    return home


def observe(name, architectures=None):
    """By side, architecture and form: the verdict, its cause and a sentence."""
    row = find_row(name)
    environment = row.build().install_shim(environments.shim_wheel())
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:

        def answer(side, *args):
            output = Path(folder, side)
            script(
                environment,
                "tests.census.observe",
                output,
                *args,
                **row.variables,
                **SIDES.get(side, {}),
            )
            return json.loads(output.read_text())

        architectures = architectures or answer("list")
        home = miniatures(architectures)
        return dict(zip(SIDES, pool.map(lambda side: answer(side, home, *architectures), SIDES)))


def observe_positions(name):
    """The same, by side, family and prompt."""
    row = find_row(name)
    environment = row.build().install_shim(environments.shim_wheel())
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        files = {side: Path(folder, side) for side in SIDES}

        def answer(side):
            script(
                environment,
                "tests.census.observe_positions",
                files[side],
                **row.variables,
                **SIDES[side],
            )

        list(pool.map(answer, SIDES))
        script(oracle(), "tests.census.compare_positions", *files.values())
        return {side: json.loads(file.read_text()) for side, file in files.items()}
