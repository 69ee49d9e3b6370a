"""Runs beside a real optimum-habana, with transformers as the reference."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.probing.fixtures import optimum_habana

TRAINED = "original_max_position_embeddings"
FACTORS = {"short_factor": [1.5] * 8, "long_factor": [1.0 + pair for pair in range(8)]}
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, TRAINED: 32}
ROPES = {
    "default": (None, {}),
    "linear": ({"rope_type": "linear", "factor": 4.0}, {}),
    "dynamic": ({"rope_type": "dynamic", "factor": 4.0}, {}),
    "yarn": ({"rope_type": "yarn", "factor": 4.0}, {}),
    "llama3": ({"rope_type": "llama3", **LLAMA3}, {}),
    "longrope": ({"rope_type": "longrope", **FACTORS}, {TRAINED: 32}),
    "longrope, no trained length": ({"rope_type": "longrope", "factor": 4.0, **FACTORS}, {}),
}


def config(name):
    settings, top = ROPES[name]
    return optimum_habana.config(settings and dict(settings), **top)


@pytest.mark.parametrize(("dtype", "limit"), [(torch.float32, 1e-5), (torch.bfloat16, 5e-3)])
@pytest.mark.parametrize("name", ROPES)
@given(st.lists(st.sampled_from([1, 32, 33, 127, 128, 129, 200, 600]), min_size=1, max_size=4))
def test_any_run_of_lengths_matches_transformers(name, dtype, limit, lengths):
    assert optimum_habana.error(config(name), *lengths, dtype=dtype) < limit


@pytest.mark.parametrize("rope_class", optimum_habana.classes())
def test_longrope_adds_nothing_to_a_checkpoint_and_frees_no_table(rope_class):
    rope = rope_class(config=config("longrope"))
    addresses = [each.data_ptr() for each in rope.buffers()]
    short, long = (rope(torch.zeros(1), length)[1][1] for length in (32, 128))
    assert not short.equal(long)
    assert [each.data_ptr() for each in rope.buffers()] == addresses
    assert not rope.state_dict()
