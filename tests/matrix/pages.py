"""Writes the files that come from the manifest and the matrix's record. It runs nothing."""

import itertools
import json
import textwrap

from rope_shim.core import manifest, shipped
from rope_shim.core.patch import EVIDENCE, format_ranges
from tests.census import page as census_page
from tests.environments import ROOT
from tests.matrix import record
from tests.matrix.rows import all_rows

GENERATED = "<!-- Written by `make docs`. Edit patches.toml or tests/matrix/pages.py. -->"


def generated():
    """The text of each file, by its path."""
    patches, recorded = manifest.builtin(), record.read()
    facts = {patch_id: recorded.get(patch_id, {}) for patch_id in patches}
    replaces = {patch_id: record.replaces(each) for patch_id, each in facts.items()}
    return {
        ROOT / "docs" / "patches.md": catalogue(patches, replaces),
        ROOT / "docs" / "compatibility.md": compatibility(patches, all_rows(), facts),
        ROOT / "docs" / "models.md": census_page.page(),
        shipped.REPLACES: json.dumps(replaces, indent=1) + "\n",
    }


def catalogue(patches, replaces):
    lines = [
        "# Patches",
        "",
        GENERATED,
        "",
        "`rope-shim explain ID` prints the same for one patch.",
    ]
    for patch in patches.values():
        test = _code([patch.test]) if patch.test else "its probe"
        tested = f"{EVIDENCE[patch.evidence]}, by {test}"
        facts = {
            "Version": str(patch.version),
            "Kind": f"{patch.kind}, {'on by default' if patch.default else 'opt-in'}",
            "Models": ", ".join(patch.models),
            "Releases": _code([format_ranges(patch.requires)]),
            "Not with": _code([format_ranges(patch.unless)] if patch.unless else []),
            "Devices": ", ".join(patch.devices),
            "Applies": patch.condition,
            "Acts": patch.acts,
            "Needs": _code(patch.needs),
            "Comes after": _code(patch.after),
            "Replaces": _code(replaces[patch.id]),
            "Tested on": "no hardware with the fault" if patch.evidence == "none" else tested,
            "Upstream": " ".join([patch.upstream, *(f"<{link}>" for link in patch.links)]),
        }
        lines += ["", f"## {patch.id}", "", _fill(f"{patch.summary}. {patch.details}"), ""]
        lines += [f"- **{name}:** {value}" for name, value in facts.items() if value]
    return "\n".join(lines) + "\n"


def compatibility(patches, rows, facts):
    lines = [
        "# Compatibility",
        "",
        GENERATED,
        "",
        _fill(
            "Each patch's probe ran on the real wheels listed below, on an x86-64 CPU with torch "
            "2.13.0. *Fixed on* means that the probe fails unpatched and passes patched: with only "
            "the patches it needs, with all the others, and with any one off that hooks the "
            "same code. Elsewhere the patch stands down. A span covers the rows between its ends."
        ),
        "",
        "| Patch | Fixed on | Right without it | No such feature | Not run |",
        "|---|---|---|---|---|",
    ]
    for patch in patches.values():
        ran = [
            [row for row in rows if row.name in facts[patch.id].get(each, ())]
            for each in record.OUTCOMES
        ]
        due = [row for row in rows if row.expects(patch) and row not in ran[0]]
        cells = [spans(rows, each) for each in (*ran, due)]
        if not any(ran):
            cells[-1] = (
                cells[-1] or f"Never: no row has {' or '.join(patch.devices) or 'its range'}"
            )
        lines.append(f"| `{patch.id}` | {' | '.join(cells)} |")
    return "\n".join([*lines, "", rows_section(rows)]) + "\n"


def rows_section(rows):
    older = ", ".join(row.name for row in rows if not row.supported)
    return "\n\n".join(
        [
            "## Rows",
            _fill(", ".join(row.name for row in rows if row.supported) + "."),
            _fill(
                "A bare number is a vLLM release: the last of each minor, and those on both sides "
                f"of each range's edge. {older} also runs, only to show that every patch stands "
                "down below the oldest supported release. Defects may be present there."
            ),
        ]
    )


def spans(rows, chosen):
    """Names runs of neighbouring rows of one kind by their ends."""
    names = []
    for (_, included), run in itertools.groupby(rows, lambda row: (row.kind, row in chosen)):
        first, *rest = run
        if included:
            names.append(f"{first.name} to {rest[-1].name}" if rest else first.name)
    return ", ".join(names)


def _code(items):
    return ", ".join(f"`{item}`" for item in items)


def _fill(text):
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)
