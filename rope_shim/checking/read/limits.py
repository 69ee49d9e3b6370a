"""Refuses a config whose size alone would take minutes or gigabytes, before vLLM sees it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

MAX_DEPTH = 32
LONGEST_CONTEXT = 2**26
MAX_FACTOR = 4096
# The most that a number may be, by the end of its key. No published model comes near.
_CEILINGS = (
    (r"(num|n)_\w*layers?|depth", 1024),
    (r"heads?|head_dim|rotary_dim|kv_channels", 4096),
    (r"experts", 2**14),
    (r"(hidden|intermediate|vocab)_size|n_embd|d_model|lora_rank", 2**22),
)


class BadInput(Exception):
    """One line that names what is wrong with the user's model or options."""


def check_document(document: Any, name: str, depth: int = 1) -> None:
    if depth > MAX_DEPTH:
        raise BadInput(f"{name} is nested too deeply: the limit is {MAX_DEPTH} levels")
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        if isinstance(value, (dict, list)):
            check_document(value, name, depth + 1)
        elif isinstance(key, str) and type(value) in (int, float) and value > 1024:
            for ending, most in _CEILINGS:
                if value > most and re.search(f"({ending})$", key[-60:]):
                    raise BadInput(f"{key[-60:]} in {name} is over the limit of {most:,}")


def check_length(length: float, what: str = "a context") -> None:
    if length > LONGEST_CONTEXT:
        raise BadInput(f"{what} of {length:,.0f} is over the limit of {LONGEST_CONTEXT:,}")


def check_asked_length(length: float | None) -> None:
    if length is not None and length < 1 and length != -1:  # which is `auto`
        raise BadInput("--max-model-len must be a positive number of tokens")
    check_length(length or 0, "--max-model-len")


def check_table(settings: Mapping[str, Any], length: int | None) -> None:
    factor, trained = settings.get("factor", 1), settings.get("original_max_position_embeddings")
    if factor > MAX_FACTOR:
        raise BadInput(f"a factor of {factor:,g} is over the limit of {MAX_FACTOR:,}")
    check_length(trained or 0, "a trained length")
    check_length(settings.get("max_trained_positions", 0), "a trained length")
    if settings["rope_type"] not in ("default", "llama3", "longrope"):
        stretched = trained if trained and settings["rope_type"].endswith("yarn") else length
        check_length((stretched or 0) * factor, "a scaled context")
