"""`make demo`: one script on official vLLM, before and after `pip install`."""

import sys
from pathlib import Path

from tests import environments

RELEASE = "0.18.0"
SCRIPT = Path(__file__).with_name("fine_tune.py")


def step(text):
    print(f"\n==> {text}", flush=True)


def show(process):
    if process.returncode:
        sys.exit(process.stdout + process.stderr)
    said = [line for line in process.stderr.splitlines() if line.startswith("rope-shim")]
    print(*said, process.stdout.rstrip(), sep="\n", flush=True)
    return process.stdout


def main():
    step(f"Building a venv with official vLLM {RELEASE} (the first run downloads about 3 GB)")
    venv = environments.official(RELEASE, name="demo", quiet=False)
    environments.uv("pip", "uninstall", "--python", venv.python, "rope-shim")

    step(f"python examples/{SCRIPT.name}")
    before = show(venv.run(SCRIPT, VLLM_LOGGING_LEVEL="ERROR"))
    step("pip install .")
    venv.install(environments.shim_wheel(), quiet=False)
    step(f"python examples/{SCRIPT.name}")
    after = show(venv.run(SCRIPT, VLLM_LOGGING_LEVEL="ERROR"))
    step("rope-shim status")
    show(venv.run("-m", "rope_shim", "status"))
    if "WRONG" not in before or "WRONG" in after:
        sys.exit("the demo expected a wrong result before the install, and a right one after")


if __name__ == "__main__":
    main()
