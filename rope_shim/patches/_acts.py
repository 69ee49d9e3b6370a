"""For a patch that works on the hot path, and so must say elsewhere that it acts."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rope_shim.compat import serving
from rope_shim.core.swaps import Function, Target


def acts_when_built(
    target: Target,
    class_name: str,
    when: Callable[[Any], Any] = lambda built: True,
    *,
    changes_keys: bool = False,
    what: str = "",
) -> None:
    """Wraps the class's constructor, which the patch must not wrap as well."""

    @target.wrap(f"{class_name}.__init__")
    def record(original: Function, built: Any, *args: Any, **kwargs: Any) -> None:
        original(built, *args, **kwargs)
        with suppress(Exception):  # the model is not to fail for the sake of a record
            if when(built):
                target.acted(changes_keys=changes_keys, rope=built, what=what)


def acts_on_video(target: Target, class_name: str, what: str) -> None:
    """For keys that change only once a video arrives, long after the KV stores have been told."""

    def takes_video(built: Any) -> bool:
        return serving.takes(serving.current_config().model_config, "video")

    acts_when_built(target, class_name, takes_video, changes_keys=True, what=what)
