"""Which of its cached exports the real vllm-rbln is given."""

import json
import os

import pytest
from transformers import Gemma3TextConfig, LlamaConfig, WhisperConfig

from rope_shim.bootstrap import ENGINE
from rope_shim.compat.features import transformers_has_rope_parameters
from rope_shim.harness.switches import switched
from rope_shim.probing.fixtures import vllm_rbln

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3["original_max_position_embeddings"] = 512
LINEAR = {"rope_type": "linear", "factor": 8.0}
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


@pytest.mark.parametrize(
    "config", [llama(), llama(LLAMA3), llama(LINEAR), Gemma3TextConfig(), WhisperConfig()]
)
def test_an_earlier_export_that_is_surely_right_is_kept(folder_for, config):
    earlier = export_on_stock(folder_for, config)
    assert folder_for(config) == earlier


@pytest.mark.parametrize(
    ("made", "asked"),
    [(llama(), llama(theta=1e6)), (llama(YARN), llama())],
    ids=["another theta", "an override since dropped"],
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


def corrects_tables():
    return "rbln.rope-settings" in {each.id for each in ENGINE.effective()}


def test_an_earlier_yarn_export_is_kept_only_where_no_patch_could_change_it(folder_for):
    earlier = export_on_stock(folder_for, llama(YARN))
    assert (folder_for(llama(YARN)) == earlier) != corrects_tables()


def test_our_own_export_outlasts_the_patches_that_do_not_touch_its_table(folder_for):
    for config in (llama(), llama(YARN)):
        vllm_rbln.store_export(folder_for(config), config)
    with switched(ROPE_SHIM_DISABLE="rbln.static-table,rbln.mrope-grids"):
        assert folder_for(llama(YARN)).exists()
    with switched(ROPE_SHIM_DISABLE="rbln.rope-settings"):
        assert folder_for(llama()).exists()
        is_found = folder_for(llama(YARN)).exists()
    assert is_found != corrects_tables()


def test_passing_over_our_own_export_is_announced_too(folder_for, capsys):
    vllm_rbln.store_export(earlier := folder_for(llama()), llama())
    assert not folder_for(llama(theta=1e6)).exists()
    assert str(earlier) in capsys.readouterr().err


def test_an_export_that_missed_an_override_is_named_and_not_served_for_the_edited_file(
    folder_for, tmp_path, capsys
):
    llama().save_pretrained(tmp_path)
    overridden = {"model": str(tmp_path), "hf_overrides": {"rope_scaling": YARN}}
    vllm_rbln.store_export(folder_for(llama(YARN), **overridden), llama())
    assert folder_for(llama(YARN), **overridden).exists()
    assert "without the rope in --hf-overrides" in capsys.readouterr().err
    llama(YARN).save_pretrained(tmp_path)
    assert not folder_for(llama(YARN), model=str(tmp_path)).exists()


def test_a_read_only_cache_still_serves_and_warns(folder_for, monkeypatch, capsys):
    earlier = export_on_stock(folder_for, llama())
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write anywhere
    assert folder_for(llama(theta=1e6)) == earlier
    assert "read-only" in capsys.readouterr().err


def test_the_longest_name_that_stock_can_store_can_still_be_stored(folder_for):
    vllm_rbln.store_export(folder_for(llama(), model="m" * 230), llama())
    assert folder_for(llama(), model="m" * 230).exists()
