"""A trained model's perplexity, on an engine whose transformers cannot read the newer spelling."""

import pytest

from tests.environments import ROOT

pytestmark = pytest.mark.engine
SAVED_BY_5 = {
    "rope_theta": None,
    "rope_scaling": None,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100000},
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
RUNS = {
    "published": {},
    "saved by 5": {"changes": SAVED_BY_5},
    "YaRN in the file": {"changes": {"rope_scaling": YARN}},
    "rope_scaling": {"options": {"hf_overrides": {"rope_scaling": YARN}}},
    "rope_parameters": {"options": {"hf_overrides": {"rope_parameters": YARN}}},
}


@pytest.fixture(scope="module")
def perplexity(older_engine, smollm2):
    job = {"model": smollm2, "text": str(ROOT / "LICENSE"), "tokens": 256, "runs": RUNS}
    return older_engine.run("perplexity.py", job, VLLM_ENABLE_V1_MULTIPROCESSING=0)


def test_a_config_saved_by_transformers_5_has_the_published_perplexity(perplexity):
    assert perplexity["saved by 5"] == perplexity["published"]


def test_an_override_gives_what_the_same_settings_in_the_file_give(perplexity):
    assert perplexity["YaRN in the file"] != perplexity["published"]
    assert perplexity["rope_scaling"] == perplexity["YaRN in the file"]
    assert perplexity["rope_parameters"] == perplexity["YaRN in the file"]
