"""Digests the code that each default patch wraps on a row, for builds that nobody has tested."""

import json
import os
import re
from functools import cache
from pathlib import Path

from rope_shim.core import definitions, shipped, tested_code
from tests import environments
from tests.matrix import record

PACKAGES = ("vllm", "vllm_ascend")
# No row has the device, so the record cannot say what it replaces.
ON_A_GPU = {"mrope.interleaved-compile": ["apply_interleaved_rope"]}
# Other projects' code, which only the CUDA wheel bundles. One has a RotaryEmbedding of its own.
BUNDLED = ("vllm_flash_attn", "third_party")
_DEFINITION = re.compile(r"^(?:class|def) (\w+)", re.MULTILINE)


@cache
def modules_on(row):
    """The file of each module, by its name. A stand-in is nobody's code."""
    places = [Path(each) for each in row.variables.get("PYTHONPATH", "").split(os.pathsep) if each]
    places = [each for each in places if not each.is_relative_to(environments.ROOT / "tests")]
    return {
        ".".join(file.relative_to(place).with_suffix("").parts).removesuffix(".__init__"): file
        for place in (row.build().site_packages, *places)
        for package in PACKAGES
        for file in sorted((place / package).rglob("*.py"))
        if file.relative_to(place).parts[1] not in BUNDLED
    }


def _homes(row):
    homes = {}
    for module, file in modules_on(row).items():
        for name in set(_DEFINITION.findall(file.read_text())):
            homes.setdefault(name, []).append(module)
    return homes


def _code(row, patch, paths, homes):
    hooked, code = {hook.module for hook in patch.hooks if row.uses(hook)}, {}
    hooked_text = "".join(file.read_text() for file in map(modules_on(row).get, hooked) if file)
    waiting = [re.sub(r"^[a-z]\w*\.", "", path) for path in paths]  # a module's, through another
    for name in waiting:
        owner, _, method = name.partition(".")
        # What a hooked module does not define, it has imported.
        defining = homes.get(owner, ())
        near = [each for each in defining if each in hooked]
        near = near or [each for each in defining if "rotary" in each]
        near = near or [each for each in defining if f"from {each} import" in hooked_text]
        for module in near or defining[:1]:
            source = modules_on(row)[module].read_text()
            code[f"{module}:{name}"] = digest = tested_code.digest_of(source, name)
            parent = re.search(rf"^class {owner}\(\s*(\w+)", source, re.MULTILINE)
            if digest == definitions.ABSENT and parent:
                waiting += {f"{parent[1]}.{method}"} - set(waiting)
    return code


def update(patches, rows, order):
    """From what the record says each patch replaced on these rows. It keeps the other rows."""
    facts, old = record.read(), json.loads(shipped.TESTED.read_text())
    carried = {patch_id: patch for patch_id, patch in patches.items() if patch.default}
    by_row = {
        patch_id: {
            row: each["code"] for each in old.get(patch_id, ()) for row in each["rows"].split()
        }
        for patch_id in carried
    }
    for row in (each for each in rows if "vllm" in each.versions):
        homes = _homes(row)
        for patch_id, patch in carried.items():
            by_row[patch_id].pop(row.name, None)
            own = facts.get(patch_id, {})
            paths = [each for each in record.replaces(own) if row.name in own[each]]
            is_its_row = (row.kind == "vllm") == (set(patch.requires) == {"vllm"})
            if is_its_row and row.is_in_range(patch) and (paths := paths or ON_A_GPU.get(patch_id)):
                by_row[patch_id][row.name] = _code(row, patch, paths, homes)
    variants = {patch_id: _grouped(each, order) for patch_id, each in by_row.items() if each}
    shipped.TESTED.write_text(json.dumps(variants, indent=1) + "\n")


def _grouped(code_by_row, order):
    rows = {}
    for row in (each.name for each in order if each.name in code_by_row):
        rows.setdefault(json.dumps(code_by_row[row], sort_keys=True), []).append(row)
    return [{"rows": " ".join(names), "code": json.loads(code)} for code, names in rows.items()]
