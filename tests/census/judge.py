"""Holds what the census saw with the shim to the reviewed list of accepted mismatches."""

import re
from fnmatch import fnmatch
from pathlib import Path

import tomllib
from packaging.specifiers import SpecifierSet

ACCEPTED = Path(__file__).with_name("accepted.toml")
RIGHT, CURED, WRONG, NOT_COMPARED = "right", "cured", "wrong", "not compared"
UNLOADABLE = "unloadable"
# When stock vLLM is wrong.
AS_IS, SAVED, RECIPE, TUNED, EDITED, OVERRIDE = OCCASIONS = (
    *("as is", "saved", "recipe"),
    *("tuned", "edited", "override"),
)
# The release names the architecture, and cannot load it beside the transformers that it has here.
_SIGNS_OF_THAT = (
    "failed to be inspected",
    "PlainConfig",
    "have `num_attention_heads`",
    "does not recognize",
    "AmbiguousGlobalPerLayerAttributeError",  # a newer transformers keeps `head_dim` by layer
    "KeyError: 'linear_attention'",  # and has renamed Mamba's layer type
)


def accepted(row):
    entries = tomllib.loads(ACCEPTED.read_text())["mismatch"]
    entries = [each for each in entries if each.get("beside", "vllm") in row.versions]
    return [each for each in entries if SpecifierSet(each["releases"]).contains(row.vllm)]


def faults(entries, seen):
    """A mismatch that is not listed is one, and so is an entry that no longer occurs."""
    found, used = [], set()
    for architecture, outcomes in seen["patched"].items():
        for form, (verdict, cause, detail) in _filled(outcomes):
            stock = seen["stock"].get(architecture, {}).get(form, [NOT_COMPARED])[0]
            if verdict == NOT_COMPARED and stock == RIGHT:
                found.append(
                    f"{architecture} ({form}) is right on stock, but with the shim {detail}"
                )
            if verdict != WRONG:
                continue
            fitting = [
                n for n, each in enumerate(entries) if _fits(each, architecture, form, cause)
            ]
            used.update(fitting)
            if not fitting or stock == RIGHT:
                found.append(f"{architecture} ({form}) is wrong with the shim: {cause}, {detail}")
    for number, entry in enumerate(entries):
        named = (v for k, v in seen["patched"].items() if fnmatch(k, entry["architecture"]))
        outcomes = (outcome for each in named for outcome in each.values())
        if number not in used and any(each[0] != NOT_COMPARED for each in outcomes):
            found.append(f"{entry['architecture']} is listed in accepted.toml, and is not wrong")
    return found


def summary(seen):
    """For each architecture, one word and the reason for it."""
    found = {}
    for architecture, patched in seen["patched"].items():
        stock, first = seen["stock"].get(architecture, {}), next(iter(patched.values()))
        wrong = [form for form, each in patched.items() if each[0] == WRONG]
        compared = [form for form, each in patched.items() if each[0] != NOT_COMPARED]
        # Where stock could not be run, for a cause that is no rope's, nothing is known of it.
        cured = [form for form in compared if _is_wrong_on_stock(stock.get(form))]
        if not compared or (first[0] == NOT_COMPARED and wrong == compared):
            reason = first[2]
            word = UNLOADABLE if any(sign in reason for sign in _SIGNS_OF_THAT) else NOT_COMPARED
            found[architecture] = [word, _shortened(reason)]
        elif wrong:
            found[architecture] = [WRONG, _occasions([*wrong, *cured], patched)]
        elif cured:
            cures = {each for form in cured for each in "".join(patched[form][2:]).split()}
            found[architecture] = [CURED, _occasions(cured, patched), *sorted(cures)]
        else:
            found[architecture] = [RIGHT, ""]
    return found


def _is_wrong_on_stock(outcome):
    is_refused = outcome and re.search("max_model_len|max_position_embeddings' exp", str(outcome))
    return bool(outcome and (outcome[0] == WRONG or is_refused))


def _filled(outcomes):
    return ((form, [*each, "", ""][:3]) for form, each in outcomes.items())


def _fits(entry, architecture, form, cause):
    is_it = fnmatch(architecture, entry["architecture"]) and fnmatch(form, entry["forms"])
    return is_it and cause in entry["cause"].split(" or ")


def _occasions(forms, tried):
    found = {_occasion(form, forms, tried) for form in forms}
    return ", ".join(each for each in OCCASIONS if each in found)


def _occasion(form, wrong, tried):
    variant, _, how = form.partition(", ")
    if "recipe" in variant or "lengthened" in variant:
        return RECIPE if "recipe" in variant else TUNED
    if "override" in how:
        return OVERRIDE
    older = f"{variant}, spelling 4"
    if how.startswith("saved by") and f"{variant}, as it is" not in wrong:
        return SAVED
    if how == "spelling 5" and older in tried and older not in wrong:
        return SAVED
    is_edited = how.startswith("spelling") and variant != "plain"
    return EDITED if is_edited or variant in ("yarn", "own scaling") else AS_IS


def _shortened(reason):
    """Up to where it begins to name this machine's paths, or a model's every parameter."""
    for ending in (" for '/", ". The available", ". Please", ". Refusing", " belonging"):
        reason = reason.partition(ending)[0]
    return reason[:170].strip()
