"""Where vLLM, with the shim, departs from transformers on purpose. See docs/differences.md.

A difference is no blanket excuse: it says exactly what the rope should compute instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from rope_shim.probing import reference
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import Spec


@dataclass(frozen=True)
class Expectation:
    spec: Spec
    served: int  # max_model_len
    length: int | None = None  # the one sequence length that the table is for, if there is one

    def but(self, **settings: object) -> Expectation:
        return replace(self, spec=self.spec.but(**settings))


@dataclass(frozen=True)
class Difference:
    id: str
    summary: str
    instead: Callable[[Expectation], Expectation | None]  # None where it has no bearing


def _is_dynamic(spec: Spec) -> bool:
    return spec.kind == "dynamic" and not spec.get("alpha")


def _longest_base(usual: Expectation) -> Expectation | None:
    spec = usual.spec
    longest = int(spec.max_position * spec.factor)
    return replace(usual, length=longest) if _is_dynamic(spec) else None


def _configured_base(usual: Expectation) -> Expectation | None:
    return replace(usual, length=usual.spec.max_position) if _is_dynamic(usual.spec) else None


def _one_table(usual: Expectation) -> Expectation | None:
    return replace(usual, length=usual.served) if usual.spec.kind == "longrope" else None


def _own_mscale(usual: Expectation) -> Expectation | None:
    spec = usual.spec
    if spec.kind != "deepseek_yarn" or spec.get("attention_factor") is not None:
        return None
    if spec.get("mscale") and spec.get("mscale_all_dim"):
        return None
    over = reference.yarn_gain(spec.factor, spec.get("mscale", 1))
    under = reference.yarn_gain(spec.factor, spec.get("mscale_all_dim", 0))
    return usual.but(attention_factor=over / under)


def _own_magnitude(usual: Expectation) -> Expectation | None:
    spec = usual.spec
    has_its_own = spec.get("attn_factor", 1) != 1 or not spec.get("apply_yarn_scaling", True)
    if not (spec.kind.endswith("yarn") and has_its_own):
        return None
    gain = scaling.gain(spec) if spec.get("apply_yarn_scaling", True) else 1
    return usual.but(attention_factor=gain * spec.get("attn_factor", 1))


def _extrapolation(usual: Expectation) -> Expectation | None:
    spec, share = usual.spec, usual.spec.get("extrapolation_factor", 1)
    if not spec.kind.endswith("yarn") or share == 1:
        return None
    plain = reference.frequencies(spec.width, spec.theta)
    blend = share * scaling.frequencies(spec, 0) + (1 - share) * plain / spec.factor
    slowed = (plain / blend).tolist()  # LongRoPE's settings can spell any frequencies
    gain = scaling.gain(spec)
    return usual.but(
        rope_type="longrope", short_factor=slowed, long_factor=slowed, attention_factor=gain
    )


DIFFERENCES = (
    Difference(
        "dynamic-longest-base",
        "dynamic NTK uses the base for the longest context at every length",
        _longest_base,
    ),
    Difference(
        "dynamic-configured-base",
        "dynamic NTK uses the base for max_position_embeddings at every length",
        _configured_base,
    ),
    Difference(
        "longrope-one-table",
        "LongRoPE uses the table for max_model_len at every length",
        _one_table,
    ),
    Difference(
        "deepseek-mscale",
        "mscale or mscale_all_dim counts without the other, as in DeepSeek's own code",
        _own_mscale,
    ),
    Difference(
        "yarn-own-magnitude",
        "attn_factor and apply_yarn_scaling, which transformers ignores, set YaRN's magnitude",
        _own_magnitude,
    ),
    Difference(
        "yarn-extrapolation",
        "extrapolation_factor, which transformers ignores, scales YaRN's ramp",
        _extrapolation,
    ),
)


def alternatives(usual: Expectation) -> Iterator[tuple[tuple[str, ...], Expectation]]:
    """Transformers' reading, then each set of deliberate differences, the smallest first."""
    relevant = [each for each in DIFFERENCES if each.instead(usual)]
    for size in range(len(relevant) + 1):
        for chosen in itertools.combinations(relevant, size):
            expectation = usual
            for difference in chosen:
                expectation = difference.instead(expectation) or expectation
            yield tuple(each.id for each in chosen), expectation
