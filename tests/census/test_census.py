import pytest

from tests.census import judge, run

WRONG, RIGHT = ["wrong", "width", "too wide"], ["right"]
ENTRY = {"architecture": "Model", "forms": "width, *", "cause": "width"}


def seen(stock, patched, form="width, spelling 5"):
    return {"stock": {"Model": {form: stock}}, "patched": {"Model": {form: patched}}}


@pytest.mark.parametrize(
    ("entries", "found", "is_fault"),
    [
        ([], seen(WRONG, RIGHT), False),
        ([ENTRY], seen(WRONG, WRONG), False),
        ([], seen(WRONG, WRONG), True),
        ([ENTRY], seen(WRONG, WRONG, "yarn, spelling 5"), True),
        ([ENTRY], seen(WRONG, RIGHT), True),  # the entry no longer occurs
        ([ENTRY], seen(RIGHT, WRONG), True),  # no entry excuses harm
        ([], seen(RIGHT, ["not compared", "", "it died"]), True),
    ],
)
def test_only_a_listed_mismatch_passes(entries, found, is_fault):
    assert bool(judge.faults(entries, found)) == is_fault


@pytest.mark.commands
def test_it_finds_two_known_defects_on_stock_and_not_with_the_shim():
    forms = {
        "GptOssForCausalLM": "own scaling, spelling 4",
        "Qwen2_5_VLForConditionalGeneration": "yarn, spelling 4",
    }
    found = run.observe("0.11.0", list(forms))
    for architecture, form in forms.items():
        assert found["stock"][architecture][form][:2] == ["wrong", "scaling"]
        assert found["patched"][architecture][form] == RIGHT
