"""The shim's exceptions, and the wording that its error messages share."""

from __future__ import annotations

from collections.abc import Iterable


class ShimError(RuntimeError):
    """Not an ImportError, which a host's optional imports would swallow."""


class ConfigError(ShimError):
    """A manifest or site config cannot be used."""


class Refusal(ShimError, ValueError):
    """Stops a server whose output would be wrong or, under strict mode, only slow."""


class StandDown(Exception):
    """Raised by a patch's `apply` when this install does not need it. Not a failure."""


class NotApplicable(Exception):
    """Raised in a probe when this install lacks the feature that it checks."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A clause that suggests the nearest choice, or nothing when there are no choices."""
    import difflib

    folded = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower()[:200], folded, n=1, cutoff=0)
    return f"; did you mean {folded[nearest[0]]!r}?" if nearest else ""


def describe(error: BaseException) -> str:
    """One line that names an exception."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    if isinstance(error, ShimError):
        return first_line
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def describe_whole(error: BaseException) -> str:
    """All its lines, as one. Of pydantic's errors, each field and its cause."""
    details = getattr(error, "errors", None)
    causes = [f"{type(error).__name__}: {error}"]
    if callable(details):
        causes = [
            " ".join((*(f"{field}:" for field in each["loc"]), each["msg"])) for each in details()
        ]
    return " ".join("; ".join(causes).split()).removesuffix(":").replace("Value error, ", "")


def printable(text: str) -> str:
    """Text from a file must not reach a terminal, a log or a plot as control characters."""
    return "".join(
        char if char.isprintable() else " " if char == "\n" else ascii(char)[1:-1] for char in text
    )
