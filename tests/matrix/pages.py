"""Writes the two docs pages that come from the manifest and the matrix."""

import itertools
import textwrap

from rope_shim.core.patch import EVIDENCE, format_ranges
from tests.environments import ROOT

CATALOGUE = ROOT / "docs" / "patches.md"
COMPATIBILITY = ROOT / "docs" / "compatibility.md"
GENERATED = "<!-- Written by `make matrix`. Edit patches.toml or tests/matrix/pages.py. -->"


def catalogue(patches):
    lines = [
        "# Patches",
        "",
        GENERATED,
        "",
        "`rope-shim explain ID` prints the same for one patch.",
    ]
    for patch in patches.values():
        facts = {
            "Version": str(patch.version),
            "Default": "on" if patch.default else "opt-in",
            "Models": ", ".join(patch.models),
            "Releases": _code([format_ranges(patch.requires)]),
            "Not with": _code([format_ranges(patch.unless)] if patch.unless else []),
            "Devices": ", ".join(patch.devices),
            "Acts": patch.condition,
            "Needs": _code(patch.needs),
            "Replaces": _code(patch.replaces),
            "Tested on": EVIDENCE[patch.evidence],
            "Upstream": patch.upstream,
        }
        lines += ["", f"## {patch.id}", "", _fill(f"{patch.summary}. {patch.details}"), ""]
        lines += [f"- **{name}:** {value}" for name, value in facts.items() if value]
    return "\n".join(lines) + "\n"


def compatibility(patches, rows, results):
    def stock(row, patch):
        return results[row.name]["seen"]["stock"]["findings"].get(patch.id, {}).get("outcome")

    lines = [
        "# Compatibility",
        "",
        GENERATED,
        "",
        _fill(
            "Each patch's probe ran on the real wheels listed below, on an x86-64 CPU with torch "
            "2.13.0. *Fixed on* means that the probe fails unpatched and passes patched: with only "
            "the patches it needs, with all the others, and with any one other off. Elsewhere the "
            "patch stands down. A span covers the rows between its ends."
        ),
        "",
        "| Patch | Fixed on | Right without it | No such feature |",
        "|---|---|---|---|",
    ]
    for patch in patches.values():
        cells = [
            spans(rows, [row for row in rows if stock(row, patch) == outcome])
            for outcome in ("wrong", "right", "absent")
        ]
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
