import pytest
from hypothesis import given
from hypothesis import strategies as st

from rope_shim.core.settings import Settings

IDS = ["mrope.yarn-ramp", "mrope.yarn-missing", "mtp.rot-weight"]


@given(st.sets(st.sampled_from(IDS)), st.text(", \t\n", min_size=1), st.booleans(), st.booleans())
def test_any_spelling_of_a_list_disables_exactly_its_ids(chosen, separator, upper, quoted):
    text = separator.join(["", *chosen, ""])
    text = f'"{text}"' if quoted else text
    settings = Settings.read({"ROPE_SHIM_DISABLE": text.upper() if upper else text})
    assert set(filter(settings.disables, IDS)) == chosen
    assert settings.unmatched(IDS) == []


@given(st.text())
def test_any_text_is_read_without_raising(text):
    settings = Settings.read({"ROPE_SHIM_ENABLE": text})
    assert len(settings.unmatched(IDS)) <= len(settings.enable)


def test_a_misspelt_id_is_named_with_the_nearest():
    (message,) = Settings.read({"ROPE_SHIM_DISABLE": "mrope.yarn_ramp"}).unmatched(IDS)
    assert "'mrope.yarn_ramp'" in message
    assert "did you mean 'mrope.yarn-ramp'" in message


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("ROPE_SHIM_DISABLED", "all", "did you mean 'ROPE_SHIM_DISABLE'"),
        ("ROPE_SHIM_STRICT", "maybe", "must be 1 or 0"),
        ("ROPE_SHIM_LOG", "debgu", "did you mean 'debug'"),
    ],
)
def test_a_bad_setting_is_a_problem(name, value, words):
    (problem,) = Settings.read({name: value, "ROPE_SHIM_SITE_KNOB": "1"}).problems
    assert words in problem
