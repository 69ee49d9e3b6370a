from hypothesis import given
from hypothesis import strategies as st

from rope_shim.probing.fixtures.media import END, IMAGE, START, VIDEO, positions_of
from tests.patches.conftest import requires

pytestmark = requires("mrope.stray-tokens")
GRID = [1, 4, 4]
PICTURE = [START, *[IMAGE] * 4, END]
TEXT = st.lists(st.sampled_from([7, START, END, IMAGE, VIDEO]), max_size=8)


@given(TEXT.filter(bool))
def test_any_text_is_numbered_as_text(tokens):
    assert positions_of(tokens) == [list(range(len(tokens)))] * 3


@given(TEXT)
def test_strays_after_an_image_leave_it_in_place(tail):
    got = positions_of([7, *PICTURE, *tail], images=[GRID])
    after = list(range(4, 5 + len(tail)))
    assert got == [[0, 1, *axis, *after] for axis in ([2, 2, 2, 2], [2, 2, 3, 3], [2, 3, 2, 3])]


@given(TEXT, TEXT, TEXT)
def test_every_token_gets_a_position_whatever_surrounds_the_media(before, between, after):
    tokens = [*before, *PICTURE, *between, START, *[VIDEO] * 8, END, *after]
    got = positions_of(tokens, images=[GRID], videos=[[2, 4, 4]])
    assert [len(axis) >= len(tokens) for axis in got] == [True] * 3


def test_a_video_with_no_frame_times_is_placed():
    time, *_ = positions_of([START, *[VIDEO] * 8, END], videos=[[2, 4, 4]])
    assert time == [0, 1, 1, 1, 1, 2, 2, 2, 2, 3]


def test_media_that_cannot_be_placed_is_numbered_as_text_with_a_warning(capsys):
    assert positions_of([START, IMAGE, START], images=[[1, 4]]) == [[0, 1, 2]] * 3
    assert "numbering it as text" in capsys.readouterr().err
