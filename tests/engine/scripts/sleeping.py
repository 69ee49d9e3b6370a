"""Takes a draft that is always right through what an RL stack does, and says what was logged."""

import json
import logging

from perfect_drafts import ask, qwen, started

from rope_shim.compat import speculation
from rope_shim.harness.stubs import left_out


def sleep(wrapper):
    """A CPU's worker cannot. So a GPU's methods are called, with this for their device's steps."""
    from vllm.v1.worker.gpu_worker import Worker

    worker = wrapper.worker
    with left_out(Worker.sleep, Worker.wake_up):
        Worker.sleep(worker, level=2)
        for model in (worker.model_runner.get_model(), speculation.draft_in(worker)):
            for parameter in model.parameters():
                parameter.data.fill_(-1)
        Worker.wake_up(worker)


def reload_target_alone(worker):
    worker.model_runner.reload_weights()


if __name__ == "__main__":
    said, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("rope_shim").addHandler(handler)
    with started(*qwen(), {"language_model_only": True}) as llm:
        result = {"before": ask(llm, 3)["acceptance"]}
        llm.collective_rpc(sleep)
        llm.collective_rpc("reload_weights")
        result.update(after=ask(llm, 3)["acceptance"], said_by_then=list(said))
        llm.collective_rpc(sleep)
        llm.collective_rpc(reload_target_alone)
        answers = [ask(llm, 3, 80) for _ in range(18)]
    result.update(right=all(each["text is right"] for each in answers), said=said)
    print("RESULT", json.dumps(result), flush=True)
