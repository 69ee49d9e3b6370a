"""What the engine is asked, and what it answers. Both pass between processes as JSON."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random
from typing import Any

LONG, DECODE, BATCH, CACHE, IMAGE, VIDEO, DRAFT, DRAFT_CACHE = STEPS = (
    "long prompt",
    "decode",
    "batch",
    "cache hit",
    "image",
    "video",
    "draft",
    "draft after a cache hit",
)
# Past 4,096, the commonest sliding window and trained length.
USUAL_TOKENS, FEWEST_TOKENS, MOST_TOKENS = 4608, 128, 262_144
DECODED = 48
PLAIN_TOKENS = range(8, 256)  # some models give the first few a meaning


@dataclass(frozen=True)
class Wishes:
    tokens: int = USUAL_TOKENS
    timeout: float = 600


@dataclass(frozen=True)
class Plan:
    folder: str  # the miniature's checkpoint
    meant: dict[str, Any]  # its config as transformers should read it
    options: dict[str, Any]  # `EngineArgs`, in place of the line's
    tokens: int  # in a long prompt
    switch: int  # the length past which a sequence may get another table, or 0
    media: list[str]  # the steps that have any
    left_out: list[str]

    @property
    def draft_tokens(self) -> int:
        return int(self.options.get("speculative_config", {}).get("num_speculative_tokens", 0))

    @property
    def steps(self) -> list[str]:
        return [
            LONG,
            DECODE,
            BATCH,
            CACHE,
            *self.media,
            *[DRAFT, DRAFT_CACHE] * bool(self.draft_tokens),
        ]


@dataclass(frozen=True)
class Answer:
    """For one request. Row n holds log-probs for the token after `tokens[positions[n]]`."""

    tokens: list[int]
    prompt_length: int
    positions: list[int]
    rows: list[list[tuple[int, float]]]


def prompt(length: int, seed: int = 0) -> list[int]:
    """A shorter one with the same seed is its prefix."""
    return Random(seed).choices(PLAIN_TOKENS, k=length)
