"""Run beside the newest transformers: FOLDER ARCHITECTURE... Saves weights and right answers."""

import pickle
import sys
from pathlib import Path

from rope_shim.checking.read import rope_settings, spellings
from rope_shim.checking.read.rope_specs import read_specs
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import in_transformers
from rope_shim.core.errors import describe
from tests.census import variants

POSITIONS = [0, 1, 2, 7, 30, 111, 400, 777, 1023, 1024, 1500, 2222, 3000, 3500, 4000, 4094, 4095]


def answers(architecture, folder):
    """For each variant its forms and transformers' layers, or why there are none."""
    found = {}
    for name, forms in variants.variants(architecture).items():
        document = forms[0].document
        try:
            model = in_transformers.TransformersModel(document)
            filled = in_transformers.text_part(in_transformers.parse(document)).to_dict()
            specs = read_specs(spellings.text_config(document), filled, variants.CONTEXT)
            readings = model.expect(specs, POSITIONS)
            if name == "plain":
                model.save_weights(folder)
        except NotCompared:
            if name == "plain":
                raise
            continue  # transformers' model cannot take this setting
        forms = [form for form in forms if form.overrides or means_the_same(form, filled)]
        found[name] = [(form.name, form.document, form.overrides) for form in forms], readings
    return found


def means_the_same(form, filled):
    """A null `rope_scaling` leaves gpt-oss its YaRN, so transformers 4 cannot spell it plain."""
    types = (
        {settings["rope_type"] for settings in rope_settings.read_ropes(each).values()}
        for each in (
            filled,
            in_transformers.text_part(in_transformers.parse(form.document)).to_dict(),
        )
    )
    return next(types) == next(types)


def main(home, *architectures):
    for architecture in architectures:
        folder = Path(home, architecture)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            found = answers(architecture, folder) if variants.is_rotary(architecture) else None
        except Exception as error:
            found = str(error) if isinstance(error, NotCompared) else describe(error)
        (folder / "answers.pickle").write_bytes(pickle.dumps((POSITIONS, found)))


if __name__ == "__main__":
    main(*sys.argv[1:])
