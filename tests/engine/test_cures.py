"""Each patch's cure, by a miniature's log-probs in a whole engine, against transformers'."""

import json
from pathlib import Path

import pytest

from rope_shim.checking.read import spellings
from tests.census import engine as census
from tests.engine.cures import CURES

pytestmark = pytest.mark.engine


def job_for(patch_id, file):
    cure = CURES[patch_id]
    document = json.loads(Path(file).read_text())
    text = {**spellings.text_config(document), **cure.top}
    if spellings.is_per_layer(text):
        text["rope_parameters"]["full_attention"].update(cure.scaling)
    elif cure.scaling:
        text["rope_scaling"] = {**(text["rope_scaling"] or {}), **cure.scaling}
    own = Path(file).with_name(f"{patch_id}.json")
    own.write_text(json.dumps(spellings.with_text(document, text)))
    words = [str(own), "--dtype=bfloat16", *cure.flags, *cure.build.flags]
    return {
        "words": words,
        "tokens": census.TOKENS,
        "without": patch_id,
        "variables": cure.variables,
    }


@pytest.fixture(scope="module")
def found(request, tmp_path_factory):
    """All the tests that were selected share each engine's import."""
    ours = [each for each in request.session.items if each.module is request.module]
    cures = {name: CURES[name] for name in (each.callspec.params["patch_id"] for each in ours)}
    configs = {(each.architecture, each.variant) for each in cures.values()}
    files = census.write_configs(tmp_path_factory.mktemp("configs"), configs)
    jobs = {}
    for patch_id, cure in cures.items():
        job = job_for(patch_id, files[cure.architecture, cure.variant])
        jobs.setdefault(cure.build, {})[patch_id] = job
    return {name: each for build in jobs for name, each in build.run(jobs[build]).items()}


def summary(side):
    return [
        (each["step"], each["verdict"], each["reason"] or each["error"]) for each in side["steps"]
    ]


@pytest.mark.parametrize("patch_id", CURES)
def test_cure(patch_id, found):
    patched, without = found[patch_id]["patched"], found[patch_id]["stock"]
    assert patched["verdict"] == "right", summary(patched)
    # Some faults keep the engine from starting, which `check` cannot always blame on a rope.
    assert without["verdict"] == "wrong" or not without["settings"], summary(without)
