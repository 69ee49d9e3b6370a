"""print a site config that pins the patches that are active here, and their versions"""

from __future__ import annotations

import argparse
import json
from typing import Any

from rope_shim.cli import terminal
from rope_shim.cli.common import heading, report_problems
from rope_shim.core.manifest import FORMAT
from rope_shim.core.plan import Plan, make_plan
from rope_shim.core.settings import CONFIG, ENABLE, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> int:
    plan = make_plan(Settings.read())
    if plan.bad_settings:  # a lock made from them would pin the mistake
        report_problems(plan.bad_settings)
        return 1
    pins = {patch.id: plan.manifest.code_version(patch.id) for patch in plan.active}
    entries = {patch_id: _carried_over(plan, patch_id) for patch_id in plan.manifest.site_entries}
    if options.json:
        terminal.print_json({"format": FORMAT, "lock": pins, "patches": entries})
    else:
        print(f"# Made by {heading(plan)}. Name this file in {CONFIG}.")
        if forced := [each for each in pins if plan.predictions[each].forced]:
            print(f"# These are out of range here, so keep {ENABLE}={','.join(forced)}")
        print(f"format = {FORMAT}")
        _print_table("lock", pins)
        for patch_id, entry in entries.items():
            _print_table(f"patches.{_toml(patch_id)}", entry)
    return 0


def _carried_over(plan: Plan, patch_id: str) -> dict[str, Any]:
    """The lock takes the place of the site's config, so it must hold all that was in it."""
    entry = dict(plan.manifest.site_entries[patch_id])
    if "module" in entry:  # a path was relative to the old file
        entry["module"] = plan.manifest.patches[patch_id].module
    if patch_id in plan.manifest.relabelled():
        del entry["version"]
    if entry.get("enabled") is False and plan.predictions[patch_id].active:
        del entry["enabled"]  # a variable overrode it
    return entry


def _print_table(name: str, values: dict[str, Any]) -> None:
    print(f"\n[{name}]")
    for key, value in values.items():
        print(f"{key if key.isidentifier() else _toml(key)} = {_toml(value)}")


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    plain = (c if " " <= c <= "~" and c not in '"\\' else f"\\U{ord(c):08x}" for c in value)
    return f'"{"".join(plain)}"'
