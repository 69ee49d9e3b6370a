"""Runs probes in child processes, so that one that crashes or hangs costs only its own result."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from rope_shim.core.packages import locate
from rope_shim.core.settings import DISABLE
from rope_shim.harness import process
from rope_shim.probing.finding import CRASHED, HUNG, Finding

_IMPORT_TIMEOUT = 300.0


@dataclass
class Run:
    """The probes' findings under one set of variables."""

    variables: Mapping[str, str]
    by_probe: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # further variables
    device: str = ""
    findings: dict[str, Finding] = field(default_factory=dict)
    states: dict[str, tuple[str, str]] = field(default_factory=dict)  # what the engine recorded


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


def run_once(
    run: Run, patch_ids: Sequence[str], timeout: float, progress: Callable[[str], None]
) -> Run:
    asyncio.run(_complete(run, patch_ids, timeout, progress))
    return run


async def _complete(
    run: Run, patch_ids: Sequence[str], timeout: float, progress: Callable[[str], None]
) -> None:
    def record(patch_id: str, finding: Finding) -> None:
        run.findings[patch_id] = finding
        progress(patch_id)

    while remaining := [patch_id for patch_id in patch_ids if patch_id not in run.findings]:
        request = {patch_id: run.by_probe.get(patch_id, {}) for patch_id in remaining}
        async with process.start("rope_shim.probing.child", request, run.variables) as child:
            at_stake = remaining
            try:
                run.device = (await child.receive(max(timeout, _IMPORT_TIMEOUT)))["device"]
                for patch_id in remaining:
                    at_stake = [patch_id]
                    event = await child.receive(timeout)
                    run.states[patch_id] = event["state"], event["reason"]
                    record(patch_id, Finding(**event["finding"]))
            except (process.Hung, process.Died) as error:
                outcome = HUNG if isinstance(error, process.Hung) else CRASHED
                for patch_id in at_stake:
                    record(patch_id, Finding(outcome, detail=str(error)))
