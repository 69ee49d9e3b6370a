"""Tables are cut to what is served, or lengthened to it, and keep their rows bit for bit."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rope_shim.bootstrap import ENGINE
from rope_shim.harness import configs, world
from rope_shim.harness.models import get_rope
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched_off
from rope_shim.host.report import Report, sentence
from rope_shim.probing.fixtures import layers, ropes
from rope_shim.probing.reference.scaling import TRAINED, Spec
from tests.matrix import plumbing

LONG, SERVED = 2**19, 2**13  # 134 MB of float32
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0, TRAINED: LONG // 4}
FACTORS = {"short_factor": [1.0] * 32, "long_factor": [2.0] * 32}
KINDS = {
    "plain": {},
    "linear": {"rope_type": "linear", "factor": 2.0},
    "llama3": {**LLAMA3, TRAINED: 8192},
    "dynamic": {"rope_type": "dynamic", "factor": 2.0},
    "yarn": YARN,
    "deepseek": {**YARN, "rope_type": "deepseek_yarn", "mscale": 1.0, "mscale_all_dim": 1.0},
    "longrope": {"rope_type": "longrope", TRAINED: 4096, **FACTORS},
    "mrope": {"mrope_section": [8, 12, 12]},
}


@contextmanager
def serving(length=SERVED, configured=LONG, **changes):
    with world.alone_on_cpu() as config:
        parsed = configs.parse({**configs.LLAMA, "max_position_embeddings": configured})
        vars(parsed).update(max_model_len=length, **changes)
        with replaced(config, "model_config", parsed):
            yield parsed


def table(rope):
    return rope._buffers.get("long_short_cos_sin_cache", rope._buffers.get("cos_sin_cache"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_that_remain_are_the_same(kind):
    spec, before = Spec(64, LONG, KINDS[kind]), 4096 * (kind == "longrope")
    with serving():
        cut = table(rope := ropes.build(spec))
        with switched_off("rope.table-size"):
            whole = table(ropes.build(spec))
    assert SERVED < len(cut) - before <= 1.1 * SERVED
    assert cut.equal(whole[: len(cut)])
    if kind != "longrope":  # whose method takes the length
        with world.alone_on_cpu():
            assert rope._compute_cos_sin_cache().equal(cut)


def test_a_table_is_cut_only_to_save_128_mb_and_the_line_says_how_much():
    for configured, saved in ((LONG, "132 MB saved"), (LONG - 20000, "")):
        ENGINE.acts.start_model()
        with serving(configured=configured):
            assert (len(table(ropes.build(Spec(64, configured)))) < configured) == bool(saved)
        assert (saved or "no patch") in sentence(Report.of_this_process(ENGINE), ENGINE)


def test_the_compile_caches_key_follows_the_rows():
    keys = set()
    for length in (SERVED, SERVED, 2 * SERVED):
        ENGINE.acts.start_model()
        with serving(length):
            ropes.build(Spec(64, LONG))
        keys.add(plumbing.cache_keys()[0])
    assert len(keys) == 2


def test_a_draft_with_a_length_of_its_own_reaches_its_targets(vllm_config):
    spec = SimpleNamespace(target_model_config=SimpleNamespace(max_model_len=2 * SERVED))
    with serving(), replaced(vllm_config, "speculative_config", spec):
        assert 2 * SERVED < len(table(ropes.build(Spec(64, LONG)))) < LONG
    with serving(runner_type="draft", task="draft"):
        assert len(table(ropes.build(Spec(64, LONG)))) == LONG


@pytest.mark.parametrize("load_format", ["ipc_cache", "modelexpress", "a_plugins"])
def test_a_loader_that_may_share_buffers_gets_the_whole_table(vllm_config, load_format):
    loading = SimpleNamespace(load_format=load_format)
    with serving(), replaced(vllm_config, "load_config", loading):
        assert len(table(ropes.build(Spec(64, LONG)))) == LONG


def test_v0_may_profile_more_pictures_than_fit(monkeypatch):
    monkeypatch.setattr("vllm.envs.VLLM_USE_V1", False, raising=False)
    with serving(multimodal_config=media(0)):
        assert len(table(ropes.build(Spec(64, LONG)))) == LONG


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"mrope"}))
def test_a_length_beyond_the_settings_gets_rows_and_the_others_stay(kind):
    spec = Spec(64, 8192, KINDS[kind]).but(**{TRAINED: 2048} if TRAINED in KINDS[kind] else {})
    with serving(20000, 8192):
        longer = table(layers.Attention(layers.config(), spec).rotary_emb)
        with switched_off("rope.served-length"):
            stock = table(layers.Attention(layers.config(), spec).rotary_emb)
    assert len(stock) < 20000 <= len(longer)
    assert longer[: len(stock)].equal(stock)


def media(videos, pruning=None, **more):
    limit = {"get_limit_per_prompt": lambda kind: videos}
    return SimpleNamespace(video_pruning_rate=pruning, **limit, **more)


@pytest.mark.parametrize(
    ("model_type", "settings", "is_cut"),
    [
        ("qwen3_vl", media(1), True),
        ("qwen3_vl", media(1, pruning=0.5), False),
        ("qwen2_5_vl", media(1), False),
        ("qwen2_5_vl", media(0), True),
        ("qwen2_5_vl", media(0, enable_mm_embeds=True), False),
    ],
)
def test_video_that_counts_time_or_is_pruned_keeps_its_table(model_type, settings, is_cut):
    with serving(multimodal_config=settings) as parsed:
        parsed.hf_config.model_type = model_type
        assert (len(table(ropes.build(Spec(64, LONG, KINDS["mrope"])))) < LONG) == is_cut


def test_without_proof_the_table_stays():
    spec = Spec(64, LONG)
    assert len(table(ropes.build(spec))) == LONG  # no model config
    with serving() as parsed:
        assert len(table(ropes.build(replace(spec, max_position=2 * LONG)))) == 2 * LONG
        assert len(table(layers.Attention(layers.config(), spec).rotary_emb)) == LONG
        parsed.hf_config.architectures = ["SomePluginsModel"]
        assert len(table(ropes.build(spec))) == LONG


def test_two_engines_in_one_process_never_share_a_short_table():
    import torch

    from rope_shim.compat.get_rope import private_cache

    with private_cache():
        for length in (SERVED, 4 * SERVED):
            with serving(length):
                assert len(table(get_rope(64, LONG, {}, neox=True, dtype=torch.float32))) > length
