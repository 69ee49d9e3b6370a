"""Runs vLLM's real API server on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
import urllib.request

from tests import environments

OPTIONS = "--dtype bfloat16 --max-model-len 256 --max-num-seqs 2 --enforce-eager".split()
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self, port, log):
        self._port, self._log = port, log

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def get(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        url, headers = f"http://127.0.0.1:{self._port}{path}", {"Content-Type": "application/json"}
        with _DIRECT.open(urllib.request.Request(url, data, headers), timeout=120) as response:
            return response.read().decode()


@contextlib.contextmanager
def serving(engine, folder, model, *options, **variables):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    command = [engine.environment.python, "-m", "vllm.entrypoints.openai.api_server"]
    command += ["--model", model, "--host", "127.0.0.1", "--port", str(port), *OPTIONS, *options]
    environ = environments.clean_environ(VLLM_CACHE_ROOT=engine.scratch / "cache", **variables)
    server = Server(port, folder / f"server-{port}.log")
    with server._log.open("w") as log:
        process = subprocess.Popen(
            command, env=environ, cwd=folder, stdout=log, stderr=log, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 600
        while not _answers(server):
            assert process.poll() is None, server.log[-4000:]
            assert time.monotonic() < deadline, server.log[-4000:]
            time.sleep(1)
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _answers(server):
    try:
        server.get("/health")
    except OSError:
        return False
    return True
