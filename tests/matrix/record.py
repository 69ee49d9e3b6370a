"""The committed record of what the matrix found, from which `make docs` writes its pages.

For each patch it maps each fact to the rows on which it was seen. A fact is an outcome of the
unpatched probe, or a function that the patch replaced.
"""

import json
from pathlib import Path

from tests import provenance
from tests.matrix import run

FILE = Path(__file__).with_name("record.json")
OUTCOMES = ("wrong", "right", "absent")


def read():
    record = json.loads(FILE.read_text())
    return {
        patch_id: {fact: set(names.split()) for fact, names in facts.items()}
        for patch_id, facts in record.items()
    }


def replaces(facts):
    return sorted(fact for fact in facts if fact not in OUTCOMES)


def update(patches, rows):
    """Takes in whatever is green on the code as it is now, and keeps the rest."""
    old = read()
    record = {patch_id: old.get(patch_id, {}) for patch_id in patches}
    for row in filter(lambda row: row.supported, rows):
        seen, stale = run.stored(row)["seen"], run.stale_parts(row)
        for patch in patches.values():
            if not row.has_packages(patch) or patch.id in stale:
                continue
            facts = record[patch.id]
            for names in facts.values():
                names.discard(row.name)
            for fact in _facts(row, patch, seen):
                facts.setdefault(fact, set()).add(row.name)
    order = [row.name for row in rows]
    written = {
        patch_id: {
            fact: listing
            for fact in (*OUTCOMES, *replaces(facts))
            if (listing := " ".join(name for name in order if name in facts.get(fact, ())))
        }
        for patch_id, facts in record.items()
    }
    FILE.write_text(json.dumps(written, indent=1) + "\n")
    provenance.note("matrix")


def _facts(row, patch, seen):
    if not row.has_device(patch):  # its probe was never run
        return []
    replaced = seen["all"]["replaces"][patch.id] if row.expects(patch) else []
    return [seen["stock"]["findings"][patch.id]["outcome"], *replaced]
