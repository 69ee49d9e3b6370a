"""Tables are cut to what is served, or lengthened to it, and keep their rows bit for bit."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rope_shim.probing.fixtures import configs, layers, ropes, testbed, world
from rope_shim.probing.reference.scaling import TRAINED, Spec
from rope_shim.probing.switches import switched_off

LONG, SERVED = 2**16, 2**13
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
        with testbed.replaced(config, "model_config", parsed):
            yield parsed


def table(rope):
    return rope._buffers.get("long_short_cos_sin_cache", rope._buffers.get("cos_sin_cache"))


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_that_remain_are_the_same(kind):
    spec, before = Spec(64, LONG, KINDS[kind]), 4096 * (kind == "longrope")
    with serving():
        cut = table(ropes.build(spec))
        with switched_off("rope.table-size"):
            whole = table(ropes.build(spec))
    assert SERVED < len(cut) - before <= 1.1 * SERVED
    assert cut.equal(whole[: len(cut)])


@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"mrope"}))
def test_a_length_beyond_the_settings_gets_rows_and_the_others_stay(kind):
    spec = Spec(64, 8192, KINDS[kind]).but(**{TRAINED: 2048} if TRAINED in KINDS[kind] else {})
    with serving(20000, 8192):
        longer = table(layers.Attention(layers.config(), spec).rotary_emb)
        with switched_off("rope.served-length"):
            stock = table(layers.Attention(layers.config(), spec).rotary_emb)
    assert len(stock) < 20000 <= len(longer)
    native = 8192 if kind == "dynamic" else len(stock)  # another patch adds that type's others
    assert longer[:native].equal(stock[:native])


def media(videos, pruning=None):
    return SimpleNamespace(video_pruning_rate=pruning, get_limit_per_prompt=lambda kind: videos)


@pytest.mark.parametrize(
    ("model_type", "settings", "is_cut"),
    [
        ("qwen3_vl", media(1), True),
        ("qwen3_vl", media(1, pruning=0.5), False),
        ("qwen2_5_vl", media(1), False),
        ("qwen2_5_vl", media(0), True),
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

    from rope_shim.compat.get_rope import get_rope, private_cache

    with private_cache():
        for length in (SERVED, 4 * SERVED):
            with serving(length):
                assert len(table(get_rope(64, LONG, {}, neox=True, dtype=torch.float32))) > length
