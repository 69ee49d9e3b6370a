"""Counts the instructions that the shim adds to an idle Python and to `import vllm`."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests import environments

LIMITS = {"pass": 0.05, "import vllm": 0.02}


def counter():
    """Hardware counters where the machine has them; valgrind is exact but slow."""
    perf = ("perf", "stat", "-x,", "-e", "instructions:u")
    if shutil.which("perf"):
        trial = subprocess.run([*perf, "true"], capture_output=True, text=True, check=False)
        if re.match(r"[1-9]", trial.stderr):
            return perf, r"^(\d+),,instructions"
    if not shutil.which("valgrind"):
        sys.exit("counting instructions needs perf or valgrind")
    valgrind = (
        "valgrind",
        "--tool=cachegrind",
        "--cache-sim=no",
        "--cachegrind-out-file=/dev/null",
    )
    return valgrind, r"I\s+refs:\s+([\d,]+)"


def instructions(venv, code):
    launcher, pattern = counter()
    steady = {"PYTHONHASHSEED": 0, "OMP_NUM_THREADS": 1, "OPENBLAS_NUM_THREADS": 1}
    venv.run("-c", code, **steady).check_returncode()  # writes the bytecode
    process = venv.run("-c", code, launcher=launcher, timeout=3600, **steady)
    process.check_returncode()
    return max(int(count.replace(",", "")) for count in re.findall(pattern, process.stderr, re.M))


def compare(venv, code):
    environments.uv("pip", "uninstall", "--python", venv.python, "rope-shim")
    without = instructions(venv, code)
    added = instructions(venv.install_shim(environments.shim_wheel()), code) / without - 1
    limit = LIMITS[code]
    print(f"python -c {code!r:14} {without:15,} instructions, {added:+.2%} (limit {limit:.0%})")
    return added <= limit


def main():
    with tempfile.TemporaryDirectory() as folder:
        # The barest venv there is, where the shim's share is largest.
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        idle = compare(environments.Environment(Path(folder)), "pass")
    importing = compare(environments.official("0.35.0", name="demo"), "import vllm")
    return 0 if idle and importing else 1


if __name__ == "__main__":
    sys.exit(main())
