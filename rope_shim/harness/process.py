"""Runs a job that imports vLLM in a child process, which may then crash or hang at no cost.

The child reads its request on stdin, and reports on its real stdout, one marked line per event.
"""

from __future__ import annotations

import asyncio
import contextlib
import gc
import importlib
import json
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import rope_shim
from rope_shim.core.errors import ShimError
from rope_shim.core.settings import LOG, STRICT

Send = Callable[..., None]
Job = Callable[[Any, Send], None]

_MARK = "@rope-shim "
_LONGEST_EVENT = 2**27
_GRACE = 100  # fiftieths of a second
_SHARED = Path("/dev/shm")
_QUIET_AND_OFFLINE = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    LOG: "error",
    STRICT: "0",
}
_CACHES = ("VLLM_CACHE_ROOT", "VLLM_CONFIG_ROOT", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


def writing_in(folder: Path) -> dict[str, str]:
    """Variables under which whatever a child writes goes there, and no compiled graph is reused."""
    folder.mkdir(exist_ok=True)
    return {"TMPDIR": str(folder), **{name: str(folder / name.lower()) for name in _CACHES}}


class Hung(ShimError):
    pass


class Died(ShimError):
    pass


class Child:
    def __init__(self, process: asyncio.subprocess.Process, log: IO[bytes]) -> None:
        self._process, self._log = process, log

    async def receive(self, timeout: float) -> Any:
        """The next event. Raises `Hung` or `Died`."""
        try:
            return await asyncio.wait_for(self._next_event(), timeout)
        except asyncio.TimeoutError:
            raise Hung(f"no answer within {timeout:g} s") from None

    async def _next_event(self) -> Any:
        assert self._process.stdout is not None
        while line := (await self._process.stdout.readline()).decode(errors="replace"):
            if line.startswith(_MARK):
                return json.loads(line[len(_MARK) :])
        code = await self._process.wait()
        if code < 0:
            raise Died(f"the process was killed: {signal.strsignal(-code)}")
        self._log.seek(0)
        last_lines = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        raise Died(": ".join([f"the process exited with code {code}", *last_lines]))


@contextlib.asynccontextmanager
async def start(module: str, request: Any, variables: Mapping[str, str]) -> AsyncIterator[Child]:
    """Calls the module's `run(request, send)` on this process's path, so both see the same vLLM."""
    code = (
        "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
        f"from {__name__} import serve; serve(sys.argv[2])"
    )
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as stdin:
        stdin.write(json.dumps(request).encode())
        stdin.seek(0)
        before = set(_SHARED.glob("*"))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", code, json.dumps(sys.path), module),
            env={**os.environ, **_QUIET_AND_OFFLINE, **variables},
            stdin=stdin,
            stdout=asyncio.subprocess.PIPE,
            stderr=log,
            start_new_session=True,
            limit=_LONGEST_EVENT,
        )
        try:
            yield Child(process, log)
        finally:
            mapped = _shared_memory(process.pid) - before
            _end_group(process.pid)
            await process.wait()
            for file in mapped - _shared_memory(process.pid, of_others=True) if mapped else ():
                with contextlib.suppress(OSError):
                    file.unlink()


def _end_group(leader: int) -> None:
    """Python's resource tracker outlives the first signal, to remove the workers' semaphores."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGTERM)
        try:
            for _ in range(_GRACE):
                time.sleep(0.02)
                os.killpg(leader, 0)
        finally:
            os.killpg(leader, signal.SIGKILL)


def _shared_memory(group: int, *, of_others: bool = False) -> set[Path]:
    """The files that a process group has mapped. Workers that are killed leave theirs behind."""
    found: set[Path] = set()
    for maps in Path("/proc").glob("[0-9]*/maps"):
        with contextlib.suppress(OSError):
            if (os.getpgid(int(maps.parent.name)) == group) != of_others:
                paths = re.findall(rf" ({_SHARED}/.+)", maps.read_text(errors="replace"))
                found.update(map(Path, paths))
    return found


def events(
    module: str, request: Any, variables: Mapping[str, str], timeout: float
) -> Iterator[dict[str, Any]]:
    """A job's events, up to the one that says `done`. Raises `Hung` or `Died`."""
    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()
    try:
        child = loop.run_until_complete(
            stack.enter_async_context(start(module, request, variables))
        )
        event: dict[str, Any] = {}
        while not event.pop("done", False):
            event = loop.run_until_complete(child.receive(timeout))
            yield {key: each for key, each in event.items() if key != "done"}
    finally:
        for task in asyncio.all_tasks(loop):  # left waiting by a Ctrl-C
            task.cancel()
        loop.run_until_complete(stack.aclose())
        loop.close()


def serve(module: str) -> None:
    """The child's side."""
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs to stdout

    def send(**event: Any) -> None:
        channel.write(f"\n{_MARK}{json.dumps(event)}\n")
        channel.flush()

    gc.set_threshold(500_000)  # collecting often takes a quarter of vLLM's import
    rope_shim.init()
    job: Job = importlib.import_module(module).run
    job(json.load(sys.stdin), send)
    os._exit(0)  # a device's runtime can take long, or for ever, to shut down
