"""The `rope-shim` command. Exit codes: 0 fine, 1 something is wrong, 2 bad usage."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from rope_shim import __version__
from rope_shim.cli import adapt, check, explain, lock, status, verify
from rope_shim.cli.common import UsageError
from rope_shim.core.errors import ShimError, printable

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (status, explain, verify, check, lock, adapt)
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="rope-shim",
        description="Fixes rotary embedding and multi-token prediction in an unmodified vLLM.",
    )
    parser.add_argument("--version", action="version", version=f"rope-shim {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.add_argument("--json", action="store_true", help="print JSON, for programs")
        module.add_arguments(command)
    options, flags = parser.parse_known_args(argv)
    options.flags = flags
    if options.flags and options.command != "check":  # which hands them to vLLM's parser
        parser.error(f"unrecognized arguments: {printable(' '.join(options.flags))}")
    try:
        code: int = COMMANDS[options.command].run(options)
        sys.stdout.flush()
    except (UsageError, ShimError) as error:
        print(f"rope-shim: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return code
