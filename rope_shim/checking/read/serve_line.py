"""A `vllm serve` line, as the installed vLLM's parser reads it."""

from __future__ import annotations

import argparse
import dataclasses
import importlib
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn
from unittest import mock

from rope_shim.checking.read.files import parse_json
from rope_shim.checking.read.hub import Source
from rope_shim.checking.read.limits import BadInput
from rope_shim.core.errors import describe_whole
from rope_shim.core.packages import locate
from rope_shim.patches.config.rope_scaling_flag import DEST

_COMMAND = re.compile(r"((\S*/)?python[\d.]* -m vllm\.\S+( serve)?|(\S*/)?vllm serve)( |$)")
_ABOUT_SPECULATION = re.compile(r"^spec_|speculative|^ngram_prompt")


@dataclass(frozen=True)
class ServeLine:
    model: str = ""
    options: dict[str, Any] = field(default_factory=dict)  # the `EngineArgs` that the line sets
    shims_own: tuple[str, ...] = ()  # its words, if they hold a flag that only the shim knows

    @property
    def source(self) -> Source:
        return Source(self.model, self.options.get("revision"), self.options.get("hf_token"))

    @property
    def overrides(self) -> dict[str, Any]:
        """Before 0.11.1, two of them had flags of their own."""
        own = {
            key: self.options[key] for key in ("rope_scaling", "rope_theta") if key in self.options
        }
        return {**self.options.get("hf_overrides", {}), **own}

    @property
    def speculation(self) -> dict[str, Any]:
        """The options that ask for a draft, in any of their spellings."""
        return {key: each for key, each in self.options.items() if _ABOUT_SPECULATION.search(key)}

    def but(self, **options: Any) -> ServeLine:
        return replace(self, options={**self.options, **options})


def without_command(words: Sequence[str]) -> list[str]:
    """Less a leading `vllm serve` or a container's entry point. It may all be one word."""
    if len(words) == 1 and _COMMAND.match(" ".join(words[0].split())):
        try:
            words = shlex.split(words[0].replace("\\\n", " "))
        except ValueError as error:
            raise BadInput(f"the serve line cannot be split into words: {error}") from None
    command = _COMMAND.match(" ".join(words))
    if not (words := words[len(command[0].split()) if command else 0 :]):
        raise BadInput("name a model, or give the whole `vllm serve` line")
    return list(words)


def glimpse(words: Sequence[str]) -> ServeLine:
    """What can be told without vLLM, only to refuse at once what is plainly bad."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in ("--model", "--max-model-len", "--hf-overrides"):
        parser.add_argument(flag, nargs="?", default="")
    given = parser.parse_known_args(words)[0]
    options: dict[str, Any] = {
        "hf_overrides": parse_json(given.hf_overrides or "{}", "--hf-overrides")
    }
    if re.fullmatch(r"-?[0-9]{1,99}", given.max_model_len or ""):
        options["max_model_len"] = int(given.max_model_len)
    return ServeLine((given.model or "") if words[0].startswith("-") else words[0], options)


def read(words: Sequence[str]) -> ServeLine:
    if len(words) == 1 and not words[0].startswith("-"):
        return ServeLine(words[0])  # the parser takes seconds to import
    arguments = importlib.import_module("vllm.engine.arg_utils")
    parser = _parser(arguments)
    usual, given = _parse(parser, []), _parse(parser, words)
    if given.get("config"):
        raise BadInput("this vLLM passes over `--config=FILE` in silence: write `--config FILE`")
    if not (model := given["model_tag"] or given["model"]):
        raise BadInput("the line names no model: put it first, or give --model")
    known = {each.name for each in dataclasses.fields(arguments.EngineArgs)} - {"model"}
    options = {key: each for key, each in given.items() if key in known and each != usual[key]}
    if not isinstance(options.get("hf_overrides", {}), dict):
        raise BadInput("--hf-overrides is not a JSON object")
    if DEST in given:
        options["hf_overrides"] = {**options.get("hf_overrides", {}), "rope_scaling": given[DEST]}
    return ServeLine(model, options, tuple(words) if DEST in given else ())


def _parser(arguments: Any) -> Any:
    """That of `serve`, but taking `--model` as the containers' entry point does."""
    parser = arguments.FlexibleArgumentParser()
    if locate("vllm.entrypoints.cli.serve"):
        command = importlib.import_module("vllm.entrypoints.cli.serve").ServeSubcommand()
        parser = command.subparser_init(parser.add_subparsers())
    else:  # before 0.7.3
        parser.add_argument("model_tag")
        importlib.import_module("vllm.entrypoints.openai.cli_args").make_arg_parser(parser)
    tag = next(each for each in parser._actions if each.dest == "model_tag")
    tag.nargs, tag.required = "?", False
    parser.set_defaults(model=None)
    return parser


def _parse(parser: Any, words: Sequence[str]) -> dict[str, Any]:
    def refuse(parser: Any, message: str) -> NoReturn:
        raise BadInput(f"this vLLM's `serve` does not accept the line: {message}")

    if words and not words[0].startswith("-"):
        words = [*words[1:], f"--model={words[0]}"]  # a list in a config file would swallow it
    with mock.patch.object(argparse.ArgumentParser, "error", refuse):
        try:
            # Some releases take the first word for a command, and put the file's after it.
            return dict(vars(parser.parse_args(["--uvicorn-log-level=info", *words])))
        except BadInput:
            raise
        except Exception as error:
            refuse(parser, describe_whole(error))
