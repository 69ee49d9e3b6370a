"""print a site config that pins the patches that are active here, and their versions"""

from __future__ import annotations

import argparse
import os
import re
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
    lock = {"format": FORMAT, "lock": pins, "patches": entries}
    if options.json:
        terminal.print_json(lock)
    else:
        print(f"# Made by {heading(plan)}. Name this file in {CONFIG}.")
        if forced := [each for each in pins if plan.predictions[each].forced]:
            print(f"# These are out of range here, so keep {ENABLE}={','.join(forced)}")
        if any(_is_relative(entry.get("module", "")) for entry in entries.values()):
            print("# A `module` below is relative to this file, so save it beside the old one.")
        print(as_toml({key: each for key, each in lock.items() if each or key == "lock"}), end="")
    return 0


def _is_relative(module: str) -> bool:
    return module.endswith(".py") and not os.path.isabs(module)


def _carried_over(plan: Plan, patch_id: str) -> dict[str, Any]:
    """The lock takes the place of the site's config, so it must hold all that was in it."""
    entry = dict(plan.manifest.site_entries[patch_id])
    if patch_id in plan.manifest.relabelled():
        del entry["version"]
    if entry.get("enabled") is False and plan.predictions[patch_id].active:
        del entry["enabled"]  # a variable overrode it
    return entry


def as_toml(document: dict[str, Any]) -> str:
    """In plain ASCII, which any terminal shows as text and any locale can write."""
    import tomli_w  # only this command needs it

    return re.sub(r"[^\n -~]", lambda found: f"\\U{ord(found[0]):08x}", tomli_w.dumps(document))
