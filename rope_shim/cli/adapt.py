"""try the patches left out of an untested build, and print a site config for those that cure it"""

from __future__ import annotations

import argparse
import sys
from typing import Any

from rope_shim.cli import lock, terminal
from rope_shim.cli.common import UsageError, heading, report_problems
from rope_shim.core.errors import printable
from rope_shim.core.manifest import FORMAT
from rope_shim.core.plan import Plan, make_plan, with_needs
from rope_shim.core.planner import modules_of
from rope_shim.core.settings import CONFIG, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> int:
    from rope_shim.probing import adapting  # asyncio would slow the other commands

    plan = make_plan(Settings.read())
    if plan.bad_settings:
        report_problems(plan.bad_settings)
        return 1
    if plan.manifest.lock is not None:
        raise UsageError(f"take [lock] out of the file in {CONFIG}, and lock again after adapting")
    said = adapting.trial(plan, plan.left_out, terminal.progress) if plan.left_out else {}
    terminal.progress("")
    for line in [f"{each}: {words}" for each, words in said.items()] or ["no patch was left out"]:
        print(f"rope-shim: {printable(line)}", file=sys.stderr)

    config = _site_config(plan, [each for each, words in said.items() if words == adapting.KEPT])
    if options.json:
        terminal.print_json(config)
    else:
        print(f"# Made by {heading(plan)}. Name this file in {CONFIG}.")
        print(lock.as_toml(config), end="")
    return 0


def _site_config(plan: Plan, kept: list[str]) -> dict[str, Any]:
    """It takes the place of the site's own, so it holds all that was in that."""
    from rope_shim.core.carrying import Carrier

    entries = {patch_id: dict(entry) for patch_id, entry in plan.manifest.site_entries.items()}
    for patch_id in {each: None for one in kept for each in with_needs(plan, one)}:
        if patch_id in plan.left_out:
            patch = plan.predictions[patch_id].patch
            proof = Carrier(plan.packages).proof(patch, modules_of(patch, plan.packages))
            entries.setdefault(patch_id, {})["proved"] = proof
    return {"format": FORMAT, "patches": entries}
