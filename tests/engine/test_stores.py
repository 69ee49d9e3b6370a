"""What outlives a server never makes the next one wrong."""

import json

import pytest

from tests import environments

pytestmark = pytest.mark.engine
STOCK = {"ROPE_SHIM_DISABLE": "all"}
IN_ONE_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "VLLM_CPU_OMP_THREADS_BIND": "nobind"}
LIMIT = 0.1


def library(name, *requirements):
    folder = environments.HOME / name
    with environments.lock(name):
        if not folder.exists():
            python = environments.engine().python
            environments.uv(
                "pip", "install", "--python", python, "--no-deps", "--target", folder, *requirements
            )
    return folder


def with_store(tmp_path, backend, **job):
    path = {"shared_storage_path": str(tmp_path / "store")}
    store = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"}
    options = {"kv_transfer_config": {**store, "kv_connector_extra_config": path}}
    options["distributed_executor_backend"] = backend
    return {"folder": str(tmp_path / "model"), "options": options, **job}


def test_servers_whose_keys_differ_read_only_their_own(engine, tmp_path):
    def start(prompts, backend="uni", **variables):
        job = with_store(tmp_path, backend, yarn=True, prompts=prompts)
        return engine.run("stored.py", job, **IN_ONE_PROCESS, **variables)

    assert start([0], **STOCK)["error"] > LIMIT  # it loses theta
    patched, again, stock = start([0, 1]), start([1], "mp"), start([1, 0], **STOCK)
    assert max(patched["error"], again["error"]) < LIMIT
    hits = [bool(each) for run in (patched, again, stock) for each in run["cached"]]
    assert hits == [False, False, True, False, True]


def test_where_no_patch_changes_the_keys_stocks_store_stays_warm(engine, tmp_path):
    engine.run("stored.py", with_store(tmp_path, "uni"), **STOCK, **IN_ONE_PROCESS)
    patched = engine.run("stored.py", with_store(tmp_path, "uni"), **IN_ONE_PROCESS)
    assert patched["cached"][0] > 0
    assert patched["error"] < LIMIT


@pytest.mark.parametrize("release", ["0.3.7", "0.5.7.post1"])
def test_lmcaches_keys_follow_the_salt(engine, release):
    path = library(f"lmcache-{release}", f"lmcache=={release}", "nvtx", "sortedcontainers")
    keys = engine.run("lmcache_keys.py", {}, PYTHONPATH=path, PYTHONHASHSEED=0)
    assert keys["none"] == keys["stock"]
    assert len({each for name in ("stock", "first", "second") for each in keys[name]}) == 9


@pytest.mark.parametrize(
    ("saved_by", "job"),
    [({}, {"length": 2**20}), (STOCK, {"yarn": True})],
    ids=["a cut table", "stock's wrong table"],
)
def test_a_tensorized_model_gets_this_servers_table(engine, tmp_path, saved_by, job):
    needed = "tensorizer==2.10.1 boto3 botocore s3transfer jmespath redis hiredis libnacl"
    path = f"{library('tensorizer', *needed.split(), 'python-dateutil', 'six')}"
    variables = {**IN_ONE_PROCESS, "PYTHONPATH": path}
    job = {"folder": str(tmp_path), **job}
    short = {"distributed_executor_backend": "uni", "max_model_len": 128}
    short.update(max_num_batched_tokens=128, dtype="float32")  # it cannot read back its bfloat16
    engine.run("stored.py", {**job, "options": short, "tensorize": True}, **variables, **saved_by)
    stored = {"tensorizer_config": {"tensorizer_uri": str(tmp_path / "model.tensors")}}
    options = {**short, "max_model_len": 1024, "load_format": "tensorizer"}
    options["model_loader_extra_config"] = stored
    assert engine.run("stored.py", {**job, "options": options}, **variables)["error"] < LIMIT


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"ROPE_SHIM_DISABLE": "rope.yarn-deepseek"}, "only the driver has rope.yarn-deepseek"),
        ({"ROPE_SHIM_CONFIG": "not-on-this-node.toml"}, "the site config cannot be used"),
    ],
)
def test_a_worker_that_is_set_up_otherwise_stops_the_server(engine, tmp_path, second, cause):
    job = {"folder": str(tmp_path), "options": {"tensor_parallel_size": 2}}
    spawning = {**IN_ONE_PROCESS, "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
    process = engine.attempt("stored.py", job, SECOND_WORKER=json.dumps(second), **spawning)
    assert "RESULT" not in process.stdout
    assert cause in process.stdout + process.stderr
