"""Runs probes in child processes, so that one that crashes or hangs costs only its own result."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

from rope_shim.core.packages import locate
from rope_shim.core.settings import DISABLE, LOG, STRICT
from rope_shim.probing.child import MARK
from rope_shim.probing.finding import CRASHED, HUNG, Finding

QUIET_AND_OFFLINE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    LOG: "error",
    STRICT: "0",
}
_IMPORT_TIMEOUT = 300.0


@dataclass
class Run:
    """The probes' findings under one set of variables."""

    variables: Mapping[str, str]
    device: str = ""
    findings: dict[str, Finding] = field(default_factory=dict)
    states: dict[str, tuple[str, str]] = field(default_factory=dict)  # what the engine recorded


def child_command(module: str, *args: str) -> list[str]:
    """Calls the module's `main` on this process's path, so that both see the same vLLM."""
    start = "import json, sys; sys.path[:] = json.loads(sys.argv[1])"
    code = f"{start}; from {module} import main; main(*sys.argv[2:])"
    return [sys.executable, "-c", code, json.dumps(sys.path), *args]


def run_both_ways(
    patch_ids: Sequence[str], timeout: float, progress: Callable[[str], None]
) -> tuple[Run, Run]:
    """Unpatched, and under the user's settings. `progress` is given each id as it finishes."""
    runs = Run({DISABLE: "all"}), Run({})

    async def run_all() -> None:
        jobs = (_complete(run, patch_ids, timeout, progress) for run in runs)
        if locate("habana_frameworks.torch"):  # a Gaudi card serves one process at a time
            for job in jobs:
                await job
        else:
            await asyncio.gather(*jobs)

    asyncio.run(run_all())
    return runs


async def _complete(
    run: Run, patch_ids: Sequence[str], timeout: float, progress: Callable[[str], None]
) -> None:
    def record(patch_id: str, finding: Finding) -> None:
        run.findings[patch_id] = finding
        progress(patch_id)

    while remaining := [patch_id for patch_id in patch_ids if patch_id not in run.findings]:
        with tempfile.TemporaryFile() as log:
            child = await asyncio.create_subprocess_exec(
                *child_command("rope_shim.probing.child", *remaining),
                env={**os.environ, **QUIET_AND_OFFLINE, **run.variables},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
            at_stake, limit = remaining, max(timeout, _IMPORT_TIMEOUT)
            try:
                run.device = (await asyncio.wait_for(_next_event(child), limit))["device"]
                for patch_id in remaining:
                    at_stake, limit = [patch_id], timeout
                    event = await asyncio.wait_for(_next_event(child), limit)
                    run.states[patch_id] = event["state"], event["reason"]
                    record(patch_id, Finding(**event["finding"]))
            except asyncio.TimeoutError:
                for patch_id in at_stake:
                    record(patch_id, Finding(HUNG, detail=f"no answer within {limit:g} s"))
            except EOFError:
                cause = cause_of_death(await child.wait(), log)
                for patch_id in at_stake:
                    record(patch_id, Finding(CRASHED, detail=cause))
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)
                await child.wait()


async def _next_event(child: asyncio.subprocess.Process) -> Any:
    assert child.stdout is not None
    while line := (await child.stdout.readline()).decode(errors="replace"):
        if line.startswith(MARK):
            return json.loads(line[len(MARK) :])
    raise EOFError


def cause_of_death(code: int, log: IO[bytes]) -> str:
    if code < 0:
        return f"the process was killed: {signal.strsignal(-code)}"
    log.seek(0)
    last_lines = log.read().decode(errors="replace").strip().splitlines()[-1:]
    return ": ".join([f"the process exited with code {code}", *last_lines])
