"""Rotary-quantised checkpoints in the whole engine. scripts/mtp_checkpoint.py has the model."""

import itertools

import pytest

pytestmark = pytest.mark.engine
DESCRIPTION = "quant_model_description.json"
TEXT = list(itertools.accumulate(range(24), lambda token, _: (5 * token + 3) % 256, initial=43))[1:]
BAD = {
    "no-weight": ({"matrix": "absent"}, [DESCRIPTION, "have no rot.weight"]),
    "no-flag": ({"description": "{}"}, [DESCRIPTION, 'does not set "is_rot_used"']),
    "no-description": ({"description": None}, [DESCRIPTION, 'does not set "is_rot_used"']),
    "narrow": ({"matrix": "narrow"}, ["rot.safetensors", "[256, 255]", "[256, 256]"]),
    "cut-short": ({"description": '{"is_rot'}, [DESCRIPTION, "JSONDecodeError"]),
}


def run_all(engine, folder, runs, **variables):
    job = {name: {"folder": str(folder / name), **run} for name, run in runs.items()}
    variables = {"VLLM_ENABLE_V1_MULTIPROCESSING": 0, "ROPE_SHIM_STRICT": 1, **variables}
    return engine.run("mtp_runs.py", job, **variables)


def acceptance(result):
    assert result["tokens"] == TEXT
    return result["accepted"] / result["drafted"]


def test_each_of_two_mtp_layers_drafts_with_the_matrix(engine, tmp_path):
    run = {"checkpoint": {"mtp_layers": 2}, "draft_tokens": 2, "swap_layers": True}
    result = run_all(engine, tmp_path, {"two": run})["two"]
    assert not result["compiled"]
    assert result["matrices"] == ["1.rot.weight", "2.rot.weight"]
    assert acceptance(result) >= 0.95
    assert acceptance(result["swapped"]) >= 0.95


def test_three_draft_tokens_compiled(engine, tmp_path):
    run = {"draft_tokens": 3, "options": {"enforce_eager": False}}
    results = run_all(engine, tmp_path, {"three": run})
    assert results["three"]["compiled"]
    assert acceptance(results["three"]) >= 0.95


def test_without_the_patch_the_checkpoint_is_refused(engine, tmp_path):
    results = run_all(engine, tmp_path, {"off": {}}, ROPE_SHIM_DISABLE="mtp.rot")
    assert "no module or parameter named 'rot'" in results["off"]["error"]


def test_a_draft_fault_stops_no_server_that_is_not_strict(engine, tmp_path):
    runs = {
        "stale-flag": {"checkpoint": {"matrix": "needless"}, "draft_tokens": 1},
        "narrow": {"checkpoint": {"matrix": "narrow"}, "draft_tokens": 1},
    }
    results = run_all(engine, tmp_path, runs, ROPE_SHIM_STRICT=0)
    assert acceptance(results["stale-flag"]) >= 0.95
    assert acceptance(results["narrow"]) < 0.2
    assert results["stderr"].count("The MTP draft goes without it") == 2


@pytest.fixture(scope="module")
def results(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mtp")
    repository, commit = folder / "hub" / "models--tiny--rot", "0" * 40
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(commit)
    everything_wrong = {"description": "[", "matrix": "narrow"}
    runs = {
        **{name: {"checkpoint": bad, "draft_tokens": 1} for name, (bad, _) in BAD.items()},
        "plain": {},
        "plain-and-bad": {"checkpoint": everything_wrong},
        "transposed": {"checkpoint": {"matrix": "transposed"}, "draft_tokens": 1},
        "ordinary": {"checkpoint": {"matrix": "needless", "description": None}, "draft_tokens": 1},
        "hub": {
            "folder": str(repository / "snapshots" / commit),
            "options": {"model": "tiny/rot"},
            "draft_tokens": 1,
        },
        **{
            f"dummy-{name}": {
                "checkpoint": BAD[name][0],
                "options": {"load_format": "dummy"},
                "draft_tokens": 1,
            }
            for name in ("no-weight", "cut-short")
        },
    }
    return run_all(engine, folder, runs, HF_HUB_CACHE=folder / "hub", HF_HUB_OFFLINE=1)


class TestCheckpoints:
    @pytest.mark.parametrize("name", BAD)
    def test_strict_mode_refuses_a_bad_one_with_its_file_and_cause(self, results, name):
        for words in (f"/{name}/", *BAD[name][1]):
            assert words in results[name]["error"]

    @pytest.mark.parametrize("name", ["plain", "plain-and-bad"])
    def test_without_speculation_the_text_is_the_same(self, results, name):
        assert (results[name]["tokens"], results[name]["drafted"]) == (TEXT, 0)

    @pytest.mark.parametrize("name", ["dummy-no-weight", "dummy-cut-short"])
    def test_with_dummy_weights_a_bad_one_starts(self, results, name):
        assert results[name]["drafted"] > 0

    def test_a_transposed_matrix_would_show(self, results):
        assert acceptance(results["transposed"]) < 0.2

    def test_an_ordinary_one_gets_no_matrix(self, results):
        assert results["ordinary"]["matrices"] == []
        assert acceptance(results["ordinary"]) >= 0.95

    def test_a_hub_id_works(self, results):
        assert acceptance(results["hub"]) >= 0.95
