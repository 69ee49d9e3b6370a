"""Has a model in transformers follow its own reading of a config, or a deliberate difference."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import transformers

from rope_shim.checking.differences import Expectation, alternatives
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores.layers import TOWER
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import Spec

IS_OLD = int(transformers.__version__.split(".")[0]) < 5


def of(specs: Mapping[str, Spec], served: int) -> list[tuple[tuple[str, ...], Expectation | None]]:
    """Transformers' own, then one for each set of deliberate differences, with their ids."""
    scaled = [spec for spec in specs.values() if spec.kind != "default"]
    return [*alternatives(Expectation(scaled[0], served))] if len(scaled) == 1 else [((), None)]


@contextmanager
def applied(
    whole: Any, specs: Mapping[str, Spec], expectation: Expectation | None, *, is_own: bool
) -> Iterator[None]:
    """Gives each scaled rotary module the float64 reference's frequencies and gain.

    Its own reading is left to transformers wherever that can be trusted with it.
    """
    # Transformers 4 skips some settings. 5 never takes PhiMoE's long factors, nor `truncate`
    # from the settings of one type of layer.
    skips = IS_OLD or whole.config.model_type == "phimoe"
    skips |= len(specs) > 1 and not all(spec.get("truncate", True) for spec in specs.values())
    with ExitStack() as stack:
        for module, prefix in (
            _scaled_tables(whole) if expectation and (skips or not is_own) else ()
        ):
            assert expectation is not None
            spec, own = expectation.spec, getattr(module, f"{prefix}inv_freq")
            freqs = scaling.frequencies(spec, expectation.length or expectation.served)
            if freqs.shape != own.shape:
                raise NotCompared("this transformers turns another width than the config says")
            fixed = dict.fromkeys(module.rope_type, "default") if prefix else "default"
            for name, value in (
                (f"{prefix}inv_freq", freqs.float()),
                (f"{prefix}attention_scaling", scaling.gain(spec)),
                ("rope_type", fixed),
            ):
                stack.callback(setattr, module, name, getattr(module, name, None))
                setattr(module, name, value)
        yield


def _scaled_tables(whole: Any) -> list[tuple[Any, str]]:
    tables = []
    for path, module in whole.named_modules():
        kinds = getattr(module, "rope_type", "default")
        by_prefix = {f"{k}_": v for k, v in kinds.items()} if type(kinds) is dict else {"": kinds}
        tables += [
            (module, prefix)
            for prefix, kind in by_prefix.items()
            if kind != "default" and hasattr(module, f"{prefix}inv_freq") and not TOWER.search(path)
        ]
    return tables
