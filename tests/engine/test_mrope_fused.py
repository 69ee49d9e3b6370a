import json

import pytest

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("eager", [True, False], ids=["eager", "compiled"])
def test_a_prompt_with_an_image_matches_transformers(engine, tmp_path, eager):
    job = {"folder": str(tmp_path), "eager": eager}
    result = engine.run(
        "image_prompt.py", job, VLLM_ENABLE_V1_MULTIPROCESSING=0, ROPE_SHIM_STRICT=1
    )
    print({key: value for key, value in result.items() if "error" in key})
    assert result["kernel_calls"] == (2 if eager else None)  # one for each layer
    assert result["error"] < 0.08 < 0.3 < result["error_without_axes"]
    assert result["states"]["mrope.fused-cpu"] == "applied"


def test_the_gpu_patch_runs_on_the_cpus_kernel(engine, tmp_path):
    """The CPU's build of vLLM's kernel stands in for CUDA's."""
    (tmp_path / "site.toml").write_text('[patches."mrope.fused-gpu"]\ndevices = ["cpu"]\n')
    process = engine.environment.run(
        *("-m", "rope_shim", "verify", "--json", "mrope.fused-gpu"),
        ROPE_SHIM_CONFIG=tmp_path / "site.toml",
        ROPE_SHIM_ENABLE="mrope.fused-gpu",
        ROPE_SHIM_DISABLE="mrope.fused-cpu",
    )
    (result,) = json.loads(process.stdout)["patches"]
    assert (result["verdict"], result["after"]["detail"][-5:]) == ("fixed", "fused")
