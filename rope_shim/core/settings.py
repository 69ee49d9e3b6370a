"""The `ROPE_SHIM_*` variables."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from rope_shim.core.errors import did_you_mean

PREFIX = "ROPE_SHIM_"
DISABLE = "ROPE_SHIM_DISABLE"
ENABLE = "ROPE_SHIM_ENABLE"
STRICT = "ROPE_SHIM_STRICT"
LOG = "ROPE_SHIM_LOG"
CONFIG = "ROPE_SHIM_CONFIG"
# Not a setting: the shim sets it while it starts workers, to tell them what the driver runs.
DRIVER = "ROPE_SHIM_DRIVER"
VARIABLES = (DISABLE, ENABLE, STRICT, LOG, CONFIG)

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("", "0", "false", "no", "off")
_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "warning": logging.WARNING,
    "warn": logging.WARNING,
    "error": logging.ERROR,
    "critical": logging.CRITICAL,
}


@dataclass(frozen=True)
class Settings:
    disable: tuple[str, ...] = ()
    enable: tuple[str, ...] = ()
    strict: bool = False
    log_level: int = logging.INFO
    config: str = ""
    problems: tuple[str, ...] = ()

    @classmethod
    def read(cls, environ: Mapping[str, str] = os.environ) -> Settings:
        problems = [
            f"{name} is not a setting{did_you_mean(name, VARIABLES)}"
            for name in sorted(environ)
            if name.startswith(PREFIX) and name not in (*VARIABLES, DRIVER) and _is_typo(name)
        ]
        strict = environ.get(STRICT, "").strip().lower()
        if strict not in _TRUE + _FALSE:
            problems.append(f"{STRICT} is {strict!r}, but must be 1 or 0")
        level = environ.get(LOG, "").strip().lower() or "info"
        if level not in _LEVELS:
            problems.append(f"{LOG} is {level!r}, not a log level{did_you_mean(level, _LEVELS)}")
        return cls(
            disable=_patterns(environ.get(DISABLE, "")),
            enable=_patterns(environ.get(ENABLE, "")),
            strict=strict in _TRUE,
            log_level=_LEVELS.get(level, logging.INFO),
            config=environ.get(CONFIG, "").strip(),
            problems=tuple(problems),
        )

    @property
    def inert(self) -> bool:
        return "all" in self.disable

    def disables(self, patch_id: str) -> bool:
        return any(_matches(patch_id, pattern) for pattern in self.disable)

    def enables(self, patch_id: str) -> bool:
        return any(_matches(patch_id, pattern) for pattern in self.enable)

    def forces(self, patch_id: str) -> bool:
        return patch_id in self.enable

    def unmatched(self, patch_ids: Iterable[str]) -> list[str]:
        """A message for each id or glob that names no patch."""
        known = list(patch_ids)
        return [
            f"{variable} names {pattern!r}, which matches no patch{did_you_mean(pattern, known)}"
            for variable, patterns in ((DISABLE, self.disable), (ENABLE, self.enable))
            for pattern in patterns
            if not any(_matches(patch_id, pattern) for patch_id in known)
        ]


def _patterns(text: str) -> tuple[str, ...]:
    # Quotes survive in Docker's and systemd's env files, and must not defeat an off switch.
    words = (word.strip("'\"") for word in text.lower().replace(",", " ").split())
    return tuple(dict.fromkeys(word for word in words if word))


def _matches(patch_id: str, pattern: str) -> bool:
    return pattern == "all" or fnmatchcase(patch_id, pattern)


def _is_typo(name: str) -> bool:
    """Other names under the prefix may be a site patch's own, and are left alone."""
    import difflib

    suffixes = [variable[len(PREFIX) :] for variable in VARIABLES]
    return bool(difflib.get_close_matches(name[len(PREFIX) :], suffixes, n=1, cutoff=0.8))
