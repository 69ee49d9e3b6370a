"""vLLM's whole contract for a rope, as a strategy that any back end can be held to."""

from dataclasses import dataclass
from types import SimpleNamespace

import torch
from hypothesis import strategies as st

from rope_shim.probing import reference

LENGTH = 96
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}
# Head size, rotary width and MRoPE's sections.
SHAPES = [
    (128, 128, [24, 20, 20]),
    (128, 64, [8, 12, 12]),
    (64, 64, [12, 10, 10]),
    (256, 64, [11, 11, 10]),
    (96, 96, [16, 16, 16]),
    (80, 20, [4, 3, 3]),
]


@dataclass
class Call:
    rope: SimpleNamespace
    positions: torch.Tensor
    query: torch.Tensor
    key: object
    offsets: object
    qkv: torch.Tensor

    def check(self, forward):
        """Runs `forward(positions, query, key, offsets)`, and compares it with the reference."""
        rope = self.rope
        where = self.positions if self.offsets is None else self.positions + self.offsets
        axes = reference.frequency_axes(rope.mrope_section, rope.mrope_interleaved)
        options = {
            "gain": rope.gain,
            "neox": rope.is_neox_style,
            "axes": axes if where.ndim == 2 else None,
        }
        wanted = [
            None
            if each is None
            else reference.rotate(each, where, rope.freqs, rope.head_size, **options)
            for each in (self.query, self.key)
        ]
        value, positions = self.qkv[:, -rope.head_size :].clone(), self.positions.clone()

        results = forward(self.positions, self.query, self.key, self.offsets)

        for got, want in zip(results, wanted):
            assert (got is None) == (want is None)
            if want is not None:
                assert got.dtype == self.query.dtype
                assert reference.relative_error(got, want) < TOLERANCE[got.dtype]
        assert self.qkv[:, -rope.head_size :].equal(value)
        assert self.positions.equal(positions)


@st.composite
def ropes(draw):
    """Just the attributes that the shim reads, around a table with any frequencies and gain."""
    head_size, width, sections = draw(st.sampled_from(SHAPES))
    freqs = reference.frequencies(width, draw(st.sampled_from([1e2, 1e4, 1e6])))
    freqs, gain = freqs / draw(st.sampled_from([1, 4])), draw(st.sampled_from([1.0, 1.3]))
    angles = torch.arange(LENGTH)[:, None] * freqs
    cache = gain * torch.cat((angles.cos(), angles.sin()), dim=-1)
    return SimpleNamespace(
        head_size=head_size,
        is_neox_style=draw(st.booleans()),
        mrope_section=sections,
        mrope_interleaved=draw(st.booleans()),
        cos_sin_cache=cache.to(draw(st.sampled_from(list(TOLERANCE)))),
        freqs=freqs,
        gain=gain,
    )


@st.composite
def calls(draw, rope):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 99)))
    tokens, head = draw(st.sampled_from([0, 1, 2, 3, 17])), rope.head_size
    shape = draw(st.sampled_from([(tokens,), (3, tokens)]))
    # vLLM's MRoPE positions are a slice of a wider buffer.
    buffer = torch.randint(LENGTH - 8, (*shape[:-1], tokens + 1), generator=generator)
    positions = buffer.to(draw(st.sampled_from([torch.int64, torch.int32])))[..., :tokens]
    offsets = draw(st.sampled_from([None, None, torch.randint(8, (tokens,), generator=generator)]))

    query_heads, key_heads = draw(st.sampled_from([(1, 1), (4, 2), (7, 1)]))
    dtype = draw(st.sampled_from([rope.cos_sin_cache.dtype] * 2 + [torch.bfloat16]))
    qkv = torch.randn(tokens, (query_heads + key_heads + 1) * head, generator=generator).to(dtype)
    query, key, _ = qkv.split([query_heads * head, key_heads * head, head], dim=1)
    form = draw(
        st.sampled_from(
            ["views", "views", "contiguous", "heads", "columns", "unaligned", "no key", "same"]
        )
    )
    if form == "contiguous":
        query, key = query.contiguous(), key.contiguous()
    elif form == "heads":
        query, key = query.unflatten(1, (-1, head)), key.unflatten(1, (-1, head))
    elif form == "columns":
        query = query.T.contiguous().T
    elif form == "unaligned":
        query = torch.nn.functional.pad(query, (1, 0))[:, 1:]
    elif form != "views":
        key = query if form == "same" else None
    return Call(rope, positions, query, key, offsets, qkv)


@st.composite
def sequences(draw):
    """Calls on up to two ropes, in any order and with any batch sizes."""
    pair = draw(st.lists(ropes(), min_size=1, max_size=2))
    return draw(st.lists(st.sampled_from(pair).flatmap(calls), min_size=1, max_size=4))
