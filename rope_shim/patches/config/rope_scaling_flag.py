"""Gives `--rope-scaling` back to the releases that dropped it, as a way to spell an override."""

from __future__ import annotations

import argparse
import copy
import json
from typing import Any

from rope_shim.core.swaps import Function, Target
from rope_shim.probing import Finding

FLAG, KEY = "--rope-scaling", "rope_scaling"


def apply(target: Target) -> None:
    @target.wrap("EngineArgs.add_cli_args")
    def with_flag(original: Function, parser: Any) -> Any:
        parser = original(parser)
        if FLAG not in parser._option_string_actions:
            said = f"The same as --hf-overrides '{{\"{KEY}\": ...}}'. Added by rope-shim."
            parser.add_argument(FLAG, type=json.loads, default=argparse.SUPPRESS, help=said)
        return parser

    @target.wrap("EngineArgs.from_cli_args")
    def as_override(original: Function, cls: Any, args: Any) -> Any:
        if KEY in vars(args):
            args = copy.copy(args)
            args.hf_overrides = {**(args.hf_overrides or {}), KEY: getattr(args, KEY)}
            target.acted(changes_keys=False)
        return original(cls, args)


def probe() -> Finding:
    from rope_shim.probing.fixtures import configs

    linear = {"rope_type": "linear", "factor": 2.0}
    given = configs.engine_arguments(FLAG, json.dumps(linear))
    got = getattr(given, KEY, None) or (given.hf_overrides or {}).get(KEY)
    return Finding.check(got == linear, f"{FLAG} gives {got}")
