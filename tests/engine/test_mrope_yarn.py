import pytest

from tests.engine.conftest import score

pytestmark = pytest.mark.engine
RAMP = "mrope.yarn-ramp"
BFLOAT16_NOISE = 0.08


def test_in_one_process(engine, qwen_vl):
    result = score(engine, qwen_vl, {}, VLLM_ENABLE_V1_MULTIPROCESSING=0, ROPE_SHIM_STRICT=1)
    assert result["worker"]["pid"] == result["pid"]
    assert result["error"] < BFLOAT16_NOISE


@pytest.mark.parametrize(
    ("start_method", "disabled"), [("spawn", ""), ("fork", ""), ("spawn", RAMP), ("fork", "all")]
)
def test_in_separate_engine_and_worker_processes(engine, qwen_vl, start_method, disabled):
    result = score(
        engine,
        qwen_vl,
        {"distributed_executor_backend": "mp"},
        VLLM_WORKER_MULTIPROC_METHOD=start_method,
        ROPE_SHIM_DISABLE=disabled,
        ROPE_SHIM_STRICT=1,
    )
    assert result["pid"] not in (result["worker"]["pid"], result["worker"]["parent"])
    assert result["worker"]["states"][RAMP] == ("off" if disabled else "applied")
    assert result["error"] > 0.5 if disabled else result["error"] < BFLOAT16_NOISE
