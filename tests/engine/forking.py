"""Run beside an engine: JOBS OUTPUT. Does the engine's part of `check --engine` for each job.

It imports vLLM once and forks, where the command starts a process and imports it again. That is
safe on a CPU alone, and five times as fast.
"""

import gc
import importlib
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from rope_shim.checking import report
from rope_shim.checking.logprobs import runner
from rope_shim.checking.read import serve_line
from rope_shim.checking.read.limits import BadInput
from rope_shim.core.packages import locate
from rope_shim.core.settings import DISABLE
from rope_shim.harness import process, world
from rope_shim.harness.switches import switched

PRELOADED = (
    "vllm.entrypoints.llm",
    "vllm.entrypoints.cli.serve",
    "vllm.v1.worker.cpu_worker",
    "vllm.model_executor.models.qwen3",
    "rope_shim.checking.logprobs.comparison",
)


def forked(job, variables, timeout):
    ours, theirs = multiprocessing.Pipe()

    def child():
        # Inductor's cache goes by the content of a graph, so the jobs can share it.
        own = {k: v for k, v in variables.items() if k != "TORCHINDUCTOR_CACHE_DIR"}
        with switched(**own):
            job(lambda **event: theirs.send(json.loads(json.dumps(event))))
            os._exit(0)

    worker = multiprocessing.get_context("fork").Process(target=child)
    worker.start()
    theirs.close()
    try:
        event = {}
        while not event.pop("done", False):
            if not ours.poll(timeout):
                raise process.Hung(f"no answer within {timeout} s")
            event = ours.recv()
            yield {key: each for key, each in event.items() if key != "done"}
    except EOFError:
        raise process.Died("the process died") from None
    finally:
        worker.kill()
        worker.join()


def outcome(words, tokens, plant=None, without=None, variables=None):
    """`stock` is left out if no patch acted. With `without`, only that patch is off there."""

    def write(send):
        with world.alone_on_cpu() as config:
            try:
                miniature = report.miniature_of(serve_line.read(words), Path(folder), config)
                send(done=True, plan=report.plan_for_engine(miniature, tokens))
            except BadInput as error:
                send(done=True, plan=str(error))

    def events(module, request, own, timeout):
        def job(send):
            if plant and module.endswith("in_engine"):
                importlib.import_module("tests.engine.plants").PLANTS[plant]()
            importlib.import_module(module).run(request, send)

        return forked(
            job, {**own, DISABLE: without} if without and DISABLE in own else own, timeout
        )

    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, variables or {}):
        try:
            (written,) = forked(write, {}, 300)
            if isinstance(plan := written["plan"], str):
                return runner.not_run(plan)
            run = runner.Run(plan, words, 300, lambda step: None, events)
            served = {"patched": run.serve("patched")}
            if without or (served["patched"].acted and not plant):
                served["stock"] = run.serve("stock")
            return run.score(served)
        except process.Died as error:
            return runner.not_run(f"check itself failed: {error}")


def main(jobs, output):
    gc.set_threshold(500_000)
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    for name in filter(locate, PRELOADED):
        importlib.import_module(name)
    gc.freeze()
    found = {}
    for name, job in json.loads(Path(jobs).read_text()).items():
        print("JOB", name, file=sys.stderr, flush=True)
        found[name] = outcome(**job)
        Path(output).write_text(json.dumps(found))


if __name__ == "__main__":
    importlib.import_module("vllm.config")
    main(*sys.argv[1:])
