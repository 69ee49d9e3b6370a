"""Writes the files that come from the manifest and the matrix's record. It runs nothing."""

import itertools
import json
import textwrap

from rope_shim.core import manifest, shipped
from rope_shim.core.patch import EVIDENCE, format_ranges
from tests import provenance
from tests.census import page as census_page
from tests.engine import cures
from tests.environments import ROOT
from tests.matrix import record
from tests.matrix.rows import all_rows

GENERATED = "<!-- Written by `make docs`. Edit patches.toml or tests/matrix/pages.py. -->"
TABLE_START, TABLE_END = "<!-- `make docs` writes this table. -->", "<!-- End of the table. -->"
# By each kind of row, what stands before its release in a table.
VENDORS = {
    "vLLM": {"vllm": ""},
    "Ascend": {"A2": "910B ", "310P": "310P ", "A2-triton": "910B with Triton "},
    "Gaudi": {
        **{f"gaudi-{line}": f"{line} " for line in ("official", "fork", "plugin")},
        "optimum-habana": "optimum-habana ",
    },
    "Rebellions": {"optimum-rbln": "", "vllm-rbln": "vllm-rbln "},
}
KINDS = {kind: label for kinds in VENDORS.values() for kind, label in kinds.items()}
VENDOR_PAGES = {"ascend.md": "Ascend", "gaudi.md": "Gaudi", "rebellions.md": "Rebellions"}


def generated():
    """The text of each file, by its path."""
    patches, recorded = manifest.builtin(), record.read()
    facts = {patch_id: recorded.get(patch_id, {}) for patch_id in patches}
    replaces = {patch_id: record.replaces(each) for patch_id, each in facts.items()}
    hooked = {hook.module for patch in patches.values() for hook in patch.hooks}
    vendors = (ROOT / "docs" / name for name in VENDOR_PAGES)
    return {
        **{page: vendor_page(page, patches, all_rows()) for page in vendors},
        ROOT / "docs" / "patches.md": catalogue(patches, replaces),
        ROOT / "docs" / "compatibility.md": compatibility(patches, all_rows(), facts),
        ROOT / "README.md": with_table(ROOT / "README.md", [census_page.headline()]),
        ROOT / "docs" / "models.md": census_page.page(),
        shipped.HOOKED: "".join(f"{module}\n" for module in sorted(hooked)),
        shipped.REPLACES: json.dumps(replaces, indent=1) + "\n",
    }


def catalogue(patches, replaces):
    lines = [
        "# Patches",
        "",
        GENERATED,
        "",
        "`rope-shim explain ID` prints the same for one patch. *Replaces* comes from the matrix.",
        provenance.sentence("matrix"),
        "",
        "| Patch | Fault | Releases |",
        "|---|---|---|",
        *(f"| {_link(each)} | {each.summary} | {_releases(each)} |" for each in patches.values()),
    ]
    for patch in patches.values():
        test = _code([patch.test]) if patch.test else "its probe"
        tested = f"{EVIDENCE[patch.evidence]}, by {test}"
        tested += cures.on_our_kernels(patch.id)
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
            "Not in an engine": cures.reason(patch),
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
            "Each patch's probe ran on the real wheels named below, on an x86-64 CPU with torch "
            "2.13.0. *Fixed on* means that the probe fails unpatched and passes patched: with only "
            "the patches it needs, with all the others, and with any one off that hooks the "
            "same code. On every other row the probe passes unpatched or finds no such feature, "
            "and the patch stands down. A span covers the rows between its ends. "
            + provenance.sentence("matrix")
        ),
    ]
    for vendor, kinds in VENDORS.items():
        own = [row for row in rows if row.kind in kinds]
        lines += ["", f"## {vendor}", "", _fill(f"Rows: {_listing(own)}."), ""]
        lines += _table(_due(patches, own), own, facts)
    never = [each for each in patches.values() if not any(row.expects(each) for row in rows)]
    lines += ["", "## Never run", "", "| Patch | No row has |", "|---|---|"]
    lines += [f"| {_link(each)} | {' or '.join(each.devices) or 'its range'} |" for each in never]
    older = ", ".join(row.name for row in rows if not row.supported)
    below = (
        f"vLLM {older} also runs, only to show that every patch stands down below the oldest "
        "supported release. Defects may be present there."
    )
    return "\n".join([*lines, "", _fill(below)]) + "\n"


def vendor_page(page, patches, rows):
    own = [row for row in rows if row.kind in VENDORS[VENDOR_PAGES[page.name]]]
    table = ["| Patch | Releases | Without it |", "|---|---|---|"]
    table += [f"| {_link(p)} | {_releases(p)} | {p.summary} |" for p in _due(patches, own)]
    return with_table(page, table)


def with_table(page, table):
    """The page, with the table between its markers written anew."""
    before, _, rest = page.read_text().partition(TABLE_START)
    after = rest.partition(TABLE_END)[2]
    return "\n".join([before + TABLE_START, "", *table, "", TABLE_END + after])


def _due(patches, rows):
    """A vendor's rows prove vLLM's own patches too, but those are listed once."""
    due = (each for each in patches.values() if any(row.expects(each) for row in rows))
    return [each for each in due if (set(each.requires) == {"vllm"}) == (rows[0].kind == "vllm")]


def _table(patches, rows, facts):
    lines = ["| Patch | Fixed on | Right without it on |", "|---|---|---|"]
    for patch in patches:
        wrong, right = (
            [row for row in rows if row.name in facts[patch.id].get(each, ())]
            for each in record.OUTCOMES[:2]
        )
        fixed = spans(rows, wrong)
        if unproved := [row for row in rows if row.expects(patch) and row not in wrong]:
            fixed += f" (not run on {spans(rows, unproved)})"
        lines.append(f"| {_link(patch)} | {fixed} | {spans(rows, right)} |")
    return lines


def spans(rows, chosen):
    """Names runs of neighbouring rows of one kind by their ends."""
    names = []
    for (kind, included), run in itertools.groupby(rows, lambda row: (row.kind, row in chosen)):
        first, *rest = map(_release, run)
        if included:
            names.append(KINDS[kind] + (f"{first} to {rest[-1]}" if rest else first))
    return ", ".join(names)


def _listing(rows):
    by_kind = itertools.groupby((row for row in rows if row.supported), lambda row: row.kind)
    return "; ".join(KINDS[kind] + ", ".join(map(_release, each)) for kind, each in by_kind)


def _release(row):
    return getattr(row, "ascend", None) or getattr(row, "release", row.vllm)


def _releases(patch):
    """Those of the package that a reader is pinned to."""
    name = "vllm_ascend" if "vllm_ascend" in patch.requires else next(iter(patch.requires))
    return _code([format_ranges({name: patch.requires[name]})])


def _link(patch):
    return f"[{patch.id}](patches.md#{patch.id.replace('.', '')})"


def _code(items):
    return ", ".join(f"`{item}`" for item in items)


def _fill(text):
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)
