"""Which of its cached exports the real vllm-rbln is given."""

import json

import pytest
from transformers import LlamaConfig, WhisperConfig

from rope_shim.compat.features import transformers_has_rope_parameters
from rope_shim.harness.switches import switched
from rope_shim.probing.fixtures import vllm_rbln

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3["original_max_position_embeddings"] = 512
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 512}


def llama(scaling=None, theta=5e5):
    return LlamaConfig(rope_theta=theta, rope_scaling=scaling and dict(scaling))


@pytest.fixture
def folder_for():
    import vllm.config  # noqa: F401

    with vllm_rbln.empty_cache() as ask:
        yield ask


def export_on_stock(folder_for, config):
    with switched(ROPE_SHIM_DISABLE="all"):
        vllm_rbln.store_export(folder := folder_for(config), config)
    return folder


@pytest.mark.parametrize("config", [llama(), llama(LLAMA3), WhisperConfig()])
def test_an_earlier_export_that_is_surely_right_is_kept(folder_for, config):
    earlier = export_on_stock(folder_for, config)
    assert folder_for(config) == earlier


@pytest.mark.parametrize(
    ("made", "asked"),
    [(llama(), llama(theta=1e6)), (llama(YARN), llama()), (llama(YARN), llama(YARN))],
    ids=["another theta", "an override since dropped", "a table that may have been corrected"],
)
def test_any_other_is_passed_over_with_a_warning_and_not_deleted(folder_for, capsys, made, asked):
    earlier = export_on_stock(folder_for, made)
    assert not folder_for(asked).exists()
    assert str(earlier) in capsys.readouterr().err
    assert (earlier / "rbln_config.json").exists()


@pytest.mark.skipif(transformers_has_rope_parameters(), reason="this one reads it")
def test_an_export_that_missed_what_transformers_5_saved_is_passed_over(folder_for):
    file = export_on_stock(folder_for, llama(theta=1e4)) / "config.json"
    unread = {"rope_parameters": {"rope_type": "default", "rope_theta": 5e5}}
    file.write_text(json.dumps({**json.loads(file.read_text()), **unread}))
    assert not folder_for(llama()).exists()


def test_our_own_export_is_found_again_but_not_with_other_patches(folder_for):
    vllm_rbln.store_export(folder_for(llama(YARN)), llama(YARN))
    assert folder_for(llama(YARN)).exists()
    with switched(ROPE_SHIM_DISABLE="rbln.static-table"):
        assert not folder_for(llama(YARN)).exists()
