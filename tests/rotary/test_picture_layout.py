from hypothesis import given
from hypothesis import strategies as st

from rope_shim.rotary.layout import lay_out

SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 5))


@given(st.lists(st.none() | SHAPES, max_size=12))
def test_text_counts_on_from_the_largest_position_so_far(parts):
    """None stands for one token of text."""
    want, blocks, following = [], [], 0
    for part in parts:
        rows, columns = part or (1, 1)
        blocks += [(len(want), rows, columns)] if part else []
        want += [
            [following, following + row, following + column]
            for row in range(rows)
            for column in range(columns)
        ]
        following += max(rows, columns)
    positions, offset = lay_out(len(want), blocks)
    assert positions.T.tolist() == want
    assert offset == following - len(want)
