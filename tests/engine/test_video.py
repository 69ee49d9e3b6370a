import pytest

pytestmark = pytest.mark.engine
BFLOAT16_NOISE = 0.08


def errors(engine, folder, **variables):
    job = {"folder": str(folder)}
    return engine.run("video_prompt.py", job, VLLM_ENABLE_V1_MULTIPROCESSING=0, **variables)[
        "errors"
    ]


def test_a_video_at_two_frame_rates_matches_transformers(older_engine, tmp_path):
    assert max(errors(older_engine, tmp_path)) < BFLOAT16_NOISE


def test_without_the_patch_neither_does(older_engine, tmp_path):
    found = errors(older_engine, tmp_path, ROPE_SHIM_DISABLE="media.video-seconds")
    assert min(found) > BFLOAT16_NOISE


def test_a_video_past_the_table_is_refused_and_the_next_request_served(older_engine, tmp_path):
    job = {"folder": str(tmp_path)}
    result = older_engine.run("long_video.py", job, VLLM_ENABLE_V1_MULTIPROCESSING=0)
    assert result["answers"] == ["served", "ValueError", "ValueError", "served"]
