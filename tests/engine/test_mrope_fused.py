import pytest

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("eager", [True, False], ids=["eager", "compiled"])
def test_a_prompt_with_an_image_matches_transformers(engine, tmp_path, eager):
    job = {"folder": str(tmp_path), "eager": eager}
    result = engine.run(
        "image_prompt.py", job, VLLM_ENABLE_V1_MULTIPROCESSING=0, ROPE_SHIM_STRICT=1
    )
    print({key: value for key, value in result.items() if "error" in key})
    assert result["states"]["mrope.fused-cpu"] == "applied"
    assert result["kernel_calls"] == (2 if eager else None)  # one for each layer
    assert result["error"] < 0.08 < 0.3 < result["error_without_axes"]
