"""Run beside the newest transformers: FOLDER SUBJECT... Saves weights and right answers."""

import json
import pickle
import sys
from pathlib import Path

from rope_shim.checking.draft import logits
from rope_shim.checking.logprobs import drafter
from rope_shim.checking.read import rope_settings, spellings
from rope_shim.checking.read.rope_specs import read_specs
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import in_transformers, shrinking
from rope_shim.checking.towers import in_transformers as towers
from rope_shim.core.errors import describe
from tests.census import models, subjects, variants
from tests.census.variants import Form

POSITIONS = [0, 1, 2, 7, 30, 111, 400, 777, 1023, 1024, 1500, 2222, 3000, 3500, 4000, 4094, 4095]


def of_architecture(architecture, folder):
    """For each variant: its forms, transformers' layers and their positions."""
    if not variants.is_rotary(architecture):
        return None
    return answers(variants.variants(architecture), folder, lambda filled: POSITIONS)


def of_tower(architecture, folder):
    if not variants.is_rotary(architecture):
        return None
    forms = variants.variants(architecture)["plain"]
    if not (sample := towers.sample_for(forms[0].document)):
        return None
    document = towers.shrunk(forms[0].document)
    expected = towers.expect(document, sample, folder)
    return {"plain": ([(forms[-1].name, towers.shrunk(forms[-1].document), None)], expected, [0])}


def of_draft(architecture, folder):
    if not variants.is_rotary(architecture):
        return None
    by_variant = variants.variants(architecture)
    try:
        drafter.family_of(by_variant["plain"][0].document)
    except NotCompared:
        return None
    found = {}
    for name in ("plain", "own scaling" if "own scaling" in by_variant else "yarn"):
        forms = [f for f in by_variant[name] if f.name != "rope_scaling override"]
        served = [(f.name, drafter.served_config(f.document), f.overrides) for f in forms]
        found[name] = served, logits.expect(forms[0].document, POSITIONS), POSITIONS
    return found


def of_model(name, folder):
    """With no answers, where its code is remote: `check` then judges its tables."""
    model = models.MODELS[name]
    if model.is_remote:
        return {"published": ([("as it is", model.config, None)], None, None)}
    found = {"published": [Form("as it is", model.config)]}
    for saved in sorted(folder.parent.glob("saved-by-*.json")):
        for variant, form, document in json.loads(saved.read_text()).get(name, ()):
            found.setdefault(variant, []).append(Form(form, document))
    if model.recipe:
        meant = spellings.with_text(
            model.config, spellings.with_overrides(model.config, model.recipe)
        )
        found["its card's recipe"] = [
            Form("in the file", meant),
            Form("as an override", model.config, model.recipe),
        ]
    text = {**filled_in(model.config), **spellings.text_config(model.config)}
    changes = shrinking.few_layers(text, text.get("sliding_window_pattern") or 2)
    changes.update(shrinking.changes_for({**text, **changes}))
    small = {
        variant: [Form(f.name, made_small(f.document, changes), f.overrides) for f in forms]
        for variant, forms in found.items()
    }
    return answers(small, folder, over_the_whole_context)


def made_small(document, changes):
    return shrinking.with_shallow_towers(shrinking.shrink(document, changes))


def over_the_whole_context(filled):
    last = min(rope_settings.read_length(filled), models.LONGEST) - 1
    return sorted({*(each for each in POSITIONS if each < last), last // 3, last - 1, last})


def filled_in(document):
    return in_transformers.text_part(in_transformers.parse(document)).to_dict()


def answers(by_variant, folder, where):
    found = {}
    for name, forms in by_variant.items():
        document = forms[0].document
        try:
            model, filled = in_transformers.TransformersModel(document), filled_in(document)
            positions = where(filled)
            specs = read_specs(spellings.text_config(document), filled, positions[-1] + 1)
            readings = model.expect(specs, positions)
            if not found:
                model.save_weights(folder)
        except NotCompared:
            if not found:
                raise
            continue  # transformers' model cannot take this setting
        forms = [form for form in forms if is_the_same_variant(form, filled)]
        found[name] = [(f.name, f.document, f.overrides) for f in forms], readings, positions
    return found


def is_the_same_variant(form, filled):
    """A null `rope_scaling` leaves gpt-oss its YaRN, so transformers 4 cannot spell it plain."""
    if form.name != "spelling 4":
        return True
    types = (
        {settings["rope_type"] for settings in rope_settings.read_ropes(each).values()}
        for each in (filled, filled_in(form.document))
    )
    return next(types) == next(types)


WRITERS = {
    **dict.fromkeys((subjects.SCORES, subjects.ENCODER), of_architecture),
    subjects.TOWER: of_tower,
    subjects.DRAFT: of_draft,
    subjects.MODEL: of_model,
}


def main(home, *names):
    for subject in names:
        folder, (kind, name) = Path(home, subject), subjects.split(subject)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            found = WRITERS[kind](name, folder)
        except Exception as error:
            found = str(error) if isinstance(error, NotCompared) else describe(error)
        (folder / "answers.pickle").write_bytes(pickle.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
