"""Gives an MTP draft its target's rope and length, which overrides have changed."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rope_shim.compat import speculation
from rope_shim.core.swaps import Function, Target
from rope_shim.core.tolerance import tolerated
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import NEW, OLD, THETA, TRAINED

LENGTH = "max_position_embeddings"


def apply(target: Target) -> None:
    @target.wrap("SpeculativeConfig.__post_init__")
    def following(original: Function, spec: Any, *args: Any, **kwargs: Any) -> Any:
        with _without_flat_overrides(spec):
            result = original(spec, *args, **kwargs)
        with tolerated(target.patch_id, "give the draft its target's rope"):
            has_draft = speculation.is_mtp(spec) and spec.draft_model_config is not None
            if has_draft and speculation.shares_checkpoint(spec) and _follow(spec):
                with target.acts.set_aside() as acts:
                    target.acted(changes_keys=False, what="the draft given its target's rope")
                target.acts.send(acts, spec.target_model_config)
        return result


@contextmanager
def _without_flat_overrides(spec: Any) -> Iterator[None]:
    """From 0.35 vLLM copies them to the top of a vision model's draft config, and raises."""
    served = spec.target_model_config
    given = getattr(served, "hf_overrides", None)
    is_flat = isinstance(given, dict) and bool({OLD, NEW} & set(given))
    is_own = speculation.is_mtp(spec) and spec.model in (None, getattr(served, "model", None))
    if not (is_flat and is_own and _parsed.language_parts(served.hf_config)[1:]):
        yield
        return
    served.hf_overrides = {}
    try:
        yield
    finally:
        served.hf_overrides = given


def _follow(spec: Any) -> bool:
    served, draft = spec.target_model_config, spec.draft_model_config
    ours, theirs = (_parsed.language_parts(each.hf_config)[-1] for each in (draft, served))
    length = min(served.max_model_len, spec.max_model_len or served.max_model_len)
    is_overridden = any(getattr(served, name, None) for name in ("hf_overrides", OLD, THETA))
    differs = is_overridden and _parsed.read(ours) != _parsed.read(theirs)
    if differs:
        _parsed.write(draft.hf_config, _parsed.read(theirs))
    if not differs and draft.max_model_len >= length:
        return False
    vars(ours).update({key: vars(theirs)[key] for key in (LENGTH, TRAINED) if key in vars(theirs)})
    draft.max_model_len = length
    return True
