"""A draft through what RL stacks do to it, and the warnings when it has died."""

from types import SimpleNamespace

import pytest

from rope_shim.harness import speculating
from rope_shim.probing.fixtures import checkpoints, workers
from tests.patches.conftest import requires

pytestmark = requires("mtp.empty-draft")
LAYER = "model.layers.1"
STEPS = ("sleep", "wake_up", "execute_model", "reload_weights", "compile_or_warm_up_model")


@pytest.fixture
def worker():
    config, weights = checkpoints.deepseek()
    with speculating.server(config, weights) as server, workers.warnings() as heard:
        built = workers.worker(server)
        built.heard, built.weights, built.draft = heard, weights, built.model_runner.drafter.model
        with workers.device_steps_left_out(built, *(s for s in STEPS if hasattr(built, s))):
            yield built


def sleep(worker, level=2):
    worker.sleep(level=level)
    own = worker.draft.model.layers
    for each in (*own.parameters(), *own.buffers()) if level == 2 else ():
        each.data.zero_()
    worker.wake_up(tags=["weights"])


def warnings_after_requests(worker):
    worker.wake_up(tags=["kv_cache"])
    for _ in range(3):
        worker.execute_model(None)
    return worker.heard


def test_a_draft_that_is_never_refilled_gets_one_warning(worker):
    sleep(worker)
    warnings_after_requests(worker)
    sleep(worker)
    (said,) = warnings_after_requests(worker)
    assert "level-2 sleep" in said


def test_so_does_one_that_starts_from_dummy_weights(worker):
    worker.model_runner.load_config.load_format = "dummy"
    worker.compile_or_warm_up_model()
    (said,) = warnings_after_requests(worker)
    assert "dummy" in said


def test_weights_that_arrive_in_buckets_raise_no_alarm(worker):
    sleep(worker)
    for bucket in worker.weights.items():
        if bucket[0].startswith(LAYER):
            worker.draft.load_weights([bucket])
    assert warnings_after_requests(worker) == []


def test_nor_does_a_light_sleep(worker):
    sleep(worker, level=1)
    assert warnings_after_requests(worker) == []


@requires("mtp.reload")
def test_a_reload_fills_a_lost_draft_and_leaves_the_targets_new_embedding(worker):
    before = {name: each.clone() for name, each in worker.draft.model.layers.state_dict().items()}
    tables = [each.clone() for each in worker.draft.buffers()]
    sleep(worker)
    trained = worker.model_runner.get_model().model.embed_tokens.weight.data.fill_(3)
    worker.reload_weights(weights_iterator=iter(()))
    assert worker.heard == []
    after = worker.draft.model.layers.state_dict()
    assert [name for name, each in before.items() if not each.equal(after[name])] == []
    assert all(each.equal(kept) for each, kept in zip(worker.draft.buffers(), tables))
    assert worker.draft.model.embed_tokens.weight.equal(trained)
    assert trained.eq(3).all()
    assert warnings_after_requests(worker) == []


@requires("mtp.reload")
def test_it_leaves_a_draft_that_the_trainer_has_updated(worker):
    trained = worker.draft.model.layers["1"].enorm.weight
    sleep(worker)
    trained.data.fill_(3)
    worker.reload_weights(weights_iterator=iter(()))
    assert worker.draft.model.layers["1"].enorm.weight.eq(3).all()


@pytest.mark.parametrize(
    ("rounds", "warnings"),
    [
        ([(100, [0] * 100)], 1),
        ([(100, [1] * 100), (40, [0] * 100)], 1),  # it dies later
        ([(100, [1] + [0] * 9)], 0),  # a poor one
        ([(3, [0] * 5000)], 0),  # too few requests to be sure
        ([(100, [0] * 5)], 0),
    ],
)
def test_a_dead_draft_is_noticed_once(rounds, warnings):
    with speculating.server(checkpoints.deepseek()[0], {}) as server, workers.warnings() as heard:
        scheduler = workers.scheduler(server)
        for requests, accepted in rounds:
            workers.serve_requests(scheduler, requests, accepted)
    assert ["rope-shim check" in each for each in heard] == [True] * warnings


def test_a_diffusion_models_steps_are_not_taken_for_drafts():
    with speculating.server(checkpoints.deepseek()[0], {}) as server, workers.warnings() as heard:
        scheduler = workers.scheduler(server)
        scheduler.vllm_config = SimpleNamespace(speculative_config=None)
        workers.serve_requests(scheduler, 20, [0] * 100)
    assert heard == []
