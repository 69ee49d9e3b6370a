"""Gives back `--rope-scaling` and `rope_scaling=`, as ways to spell an override."""

from __future__ import annotations

import argparse
import copy
import json
import re
import sys
from functools import partial
from typing import Any

import wrapt

from rope_shim.core.swaps import Function, Target

FLAG, KEY = "--rope-scaling", "rope_scaling"
DEST = "rope_scaling_override"  # a launcher's own flag has the usual name, and its own meaning


def apply(target: Target) -> None:
    @target.wrap("EngineArgs.add_cli_args")
    def with_flag(original: Function, parser: Any) -> Any:
        parser = original(parser)
        if hasattr(parser, "parse_known_args"):  # a launcher may pass a group of its parser's
            parser.parse_known_args = partial(_parse, parser, parser.parse_known_args)
        return parser

    @target.wrap("EngineArgs.from_cli_args")
    def as_override(original: Function, cls: Any, args: Any) -> Any:
        if DEST in vars(args):
            args = copy.copy(args)
            args.hf_overrides = {**(args.hf_overrides or {}), KEY: getattr(args, DEST)}
            target.acted(changes_keys=False)
        return original(cls, args)

    def with_argument(original: Function, built: Any, args: Any, kwargs: dict[str, Any]) -> None:
        # An empty one was the default, and meant no override.
        if scaling := kwargs.pop(KEY, None):
            scaling = json.loads(scaling) if isinstance(scaling, str) else scaling
            if callable(overrides := kwargs.get("hf_overrides") or {}):
                raise TypeError(f"{KEY} cannot go with a function in hf_overrides: set it in there")
            kwargs["hf_overrides"] = {**overrides, KEY: scaling}
            target.acted(changes_keys=False)
        original(*args, **kwargs)

    for name in ("EngineArgs", "AsyncEngineArgs"):
        if KEY not in (owner := getattr(target.module, name)).__dataclass_fields__:
            # A proxy, since launchers choose what to pass by the constructor's `__code__`.
            proxy = wrapt.FunctionWrapper(vars(owner)["__init__"], with_argument)
            target.assign(f"{name}.__init__", proxy)


def _parse(parser: Any, parse: Function, args: Any = None, namespace: Any = None) -> Any:
    """The flag is added only now, when a launcher has had its chance to define its own."""
    args = sys.argv[1:] if args is None else list(args)
    # A value that is no JSON object is left over for a second parser, as without the patch.
    is_wanted = re.search(rf" ({FLAG}[ =] *(\{{|null)|--help|-h )", f" {' '.join(map(str, args))} ")
    if is_wanted and FLAG not in parser._option_string_actions:
        said = f"The same as --hf-overrides '{{\"{KEY}\": ...}}'. Added by rope-shim."
        unless_given = argparse.SUPPRESS
        parser.add_argument(
            FLAG, dest=DEST, metavar="JSON", type=json.loads, default=unless_given, help=said
        )
    return parse(args, namespace)
