import pytest
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.core.definitions import ABSENT, digest

SOURCE = """
import torch


def turn(x, by=1):
    return x * by


class Rope(
    Base,
):
    names = {
        "q": ["q_proj"],
    }

    def forward(self, x):
        if x:
            return turn(x, 2)
        return f"{x:>4}"

    def other(self):
        return 1


class Later:
    def forward(self):
        return 3
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("turn(x, 2)", "turn(\n                x,\n                2,\n            )"),
        ("(self, x):", "(\n        self,\n        x: int,\n    ) -> str:"),
        ("        if x:", '        """Turns it."""\n# why\n\n        if x:  # often'),
        ("return 1", "return 2"),
        ("return 3", "return 4"),
        ("import torch", "# Copyright\nimport numpy"),
    ],
)
def test_what_cannot_change_a_method_keeps_its_digest(old, new):
    assert digest(SOURCE.replace(old, new), "Rope.forward") == digest(SOURCE, "Rope.forward")


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("Rope.forward", "x, 2", "x, 2.0"),
        ("Rope.forward", "if x", "if not x"),
        ("Rope.forward", "        return f", "            return f"),
        ("Rope.forward", ">4", ">5"),
        ("Rope.names", "q_proj", "k_proj"),
        ("turn", "by=1", "by=2"),
    ],
)
def test_what_can_does_not(name, old, new):
    assert digest(SOURCE.replace(old, new), name) not in (digest(SOURCE, name), ABSENT)


def test_without_its_body_only_the_parameters_count():
    texts = (SOURCE, SOURCE.replace("x * by", "x"), SOURCE.replace("by=1", "by"))
    same, other_body, other_parameters = (digest(each, "turn", with_body=False) for each in texts)
    assert same == other_body != other_parameters


def test_a_digest_is_the_one_that_was_shipped_on_any_python():
    assert digest(SOURCE, "Rope.forward") == "7d98faab04"


@given(st.integers(0, len(SOURCE)), st.text(), st.booleans())
def test_no_damage_to_a_file_raises(at, text, with_body):
    assert digest(SOURCE[:at] + text + SOURCE[at:], "Rope.forward", with_body=with_body)


@pytest.mark.parametrize("name", ["forward", "Rope.turn", "Gone.forward", "Rope.forw"])
def test_what_is_not_there_is_absent(name):
    assert digest(SOURCE, name) == ABSENT


def test_a_function_that_has_become_an_alias_is_another():
    assert digest("turn = other\n", "turn", with_body=False) != digest(
        SOURCE, "turn", with_body=False
    )
