"""Run beside the newest transformers: FOLDER ARCHITECTURE... Saves weights and right answers."""

import pickle
import sys
from pathlib import Path

from rope_shim.checking import config, oracle
from rope_shim.checking.observation import NotCompared
from rope_shim.checking.specs import read_specs
from rope_shim.core.errors import describe
from tests.census import variants

POSITIONS = [0, 1, 2, 7, 30, 111, 400, 777, 1023, 1024, 1500, 2222, 3000, 3500, 4000, 4094, 4095]


def answers(architecture, folder):
    """For each variant its forms and transformers' layers, or why there are none."""
    found = {}
    for name, forms in variants.variants(architecture).items():
        document = forms[0].document
        try:
            model = oracle.Oracle(document)
            filled = oracle.text_part(oracle.parse(document)).to_dict()
            specs = read_specs(config.text_config(document), filled, variants.CONTEXT)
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
        {settings["rope_type"] for settings in config.read_ropes(each).values()}
        for each in (filled, oracle.text_part(oracle.parse(form.document)).to_dict())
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
