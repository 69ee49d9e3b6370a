"""What a `vllm serve` line says about the model, as the installed vLLM's parser reads it."""

from __future__ import annotations

import argparse
import importlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn
from unittest import mock

from rope_shim.checking.read.limits import BadInput
from rope_shim.core.packages import locate
from rope_shim.patches.config.rope_scaling_flag import DEST

# These reach vLLM's `ModelConfig` as they are, if the line changes them.
_PASSED_ON = (
    "hf_overrides rope_scaling rope_theta max_model_len model_impl disable_sliding_window runner "
    "convert task video_pruning_rate language_model_only"
).split()


@dataclass(frozen=True)
class ServeLine:
    options: dict[str, Any] = field(default_factory=dict)
    revision: str | None = None
    config_format: str = "auto"
    config_path: str | None = None
    speculative: dict[str, Any] | None = None

    @property
    def overrides(self) -> dict[str, Any]:
        """Before 0.11.1, two of them had flags of their own."""
        own = {
            key: self.options[key] for key in ("rope_scaling", "rope_theta") if key in self.options
        }
        return {**self.options.get("hf_overrides", {}), **own}


def read(model: str, flags: Sequence[str]) -> ServeLine:
    if not flags:
        return ServeLine()
    given, usual = _parse(["serve", model, *flags]), _parse(["serve", model])
    changed = {
        key: given[key] for key in _PASSED_ON if given.get(key) not in (usual.get(key), None)
    }
    if not isinstance(changed.get("hf_overrides", {}), dict):
        raise BadInput("--hf-overrides is not a JSON object")
    if DEST in given:  # the shim's own `--rope-scaling`
        changed["hf_overrides"] = {**changed.get("hf_overrides", {}), "rope_scaling": given[DEST]}
    config_format = given.get("config_format") or "auto"
    return ServeLine(
        changed,
        revision=given.get("revision"),
        config_format=getattr(config_format, "value", config_format),
        config_path=given.get("hf_config_path"),
        speculative=given.get("speculative_config"),
    )


def _parse(words: list[str]) -> dict[str, Any]:
    def refuse(parser: Any, message: str) -> NoReturn:
        raise BadInput(f"this vLLM's `serve` does not accept the flags: {message[:300]}")

    parser = importlib.import_module("vllm.engine.arg_utils").FlexibleArgumentParser()
    commands = parser.add_subparsers(dest="command")
    if locate("vllm.entrypoints.cli.serve"):
        importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand().subparser_init(
            commands
        )
    else:  # before 0.8
        (serve := commands.add_parser("serve")).add_argument("model_tag")
        importlib.import_module("vllm.entrypoints.openai.cli_args").make_arg_parser(serve)
    with mock.patch.object(argparse.ArgumentParser, "error", refuse):
        try:
            return dict(vars(parser.parse_args(words)))
        except (ValueError, OSError) as error:
            refuse(parser, str(error))
