"""Names a cause only where correcting it alone would remove the error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.nn.functional import normalize

from rope_shim.checking.causes.layer import Layer
from rope_shim.checking.causes.rotation import Rotation
from rope_shim.checking.differences import Expectation
from rope_shim.checking.result import CRASH, PAIRING, SCALE, SCALING, THETA, UNKNOWN, WIDTH
from rope_shim.probing import reference
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import Spec

Cause = tuple[str, str]  # a word, and the detail
Side = tuple[Layer, Layer]  # at the positions, and with each of them 0
_ESTIMATED = 3e-3  # the slack for frequencies that come from a measured theta or factor


def why(got: Side, due: Side, ropes: Sequence[Expectation], where: Sequence[int]) -> Cause | None:
    """None if the two differ even where nothing turns. `due` has one of these ropes."""
    order = _same_dimensions(got[1].query, due[1].query)
    if order is None or _same_dimensions(got[1].key[:, :1], due[1].key[:, :1]) is None:
        return None
    if not got[0].scores().isfinite().all():
        return CRASH, "the scores are not finite"
    moved, still = (Layer(x.query[..., order], x.key[..., order], x.scale) for x in got)
    gains = _strength(still) / _strength(due[1])
    if _rescaled(moved, due[0], gains).agrees(due[0], where):
        return SCALE, _about_scale(moved, due[0], where)
    ours, theirs = Rotation(moved, still, where), Rotation(*due, where)
    rope = next((each for each in ropes if theirs.turns_at(_frequencies(each))), None)
    if not (ours.is_a_rope and theirs.is_a_rope and rope):
        return _not_known("it does not turn queries and keys as a rope with other settings would")
    gains = gains * (_growth(moved, still) / _growth(*due))[:, None]  # [tokens, dimensions]
    return _Suspects(ours, theirs, rope, gains).cause()


class _Suspects:
    def __init__(
        self, ours: Rotation, theirs: Rotation, rope: Expectation, gains: torch.Tensor
    ) -> None:
        self._ours, self._theirs, self._rope = ours, theirs, rope
        self._gains = gains[:, ours.turning & theirs.turning]
        self._others = gains[:, ~(ours.turning | theirs.turning)]

    def cause(self) -> Cause:
        ours, theirs = self._ours, self._theirs
        if self._widths_differ():
            said = f"{ours.width} dimensions turn, where {theirs.width} should"
            return self._alone(WIDTH, said, self._is_only_width())
        both, is_due = ours.turning & theirs.turning, ours.turns_at(theirs.frequencies)
        if not ours.partners[both].equal(theirs.partners[both]):
            return self._alone(PAIRING, "the wrong dimensions are paired", is_due)
        if is_due or not ours.is_laid_out_as(theirs):
            return _not_known("some pairs turn another way, or by another axis or pair's frequency")
        spec, theta = self._rope.spec, self._theta()
        if abs(theta / spec.theta - 1) > 0.002:
            said = f"theta is {theta:.3g}, where {spec.theta:.3g} is right"
            if ours.turns_at(_frequencies(self._rope.but(rope_theta=theta)), _ESTIMATED):
                return self._alone(THETA, said, True)
        for other in self._other_scalings():
            if ours.turns_at(_frequencies(replace(self._rope, spec=other)), _ESTIMATED):
                said = f"it has {_scaling(other)}, where {_scaling(spec)} is right"
                return self._alone(SCALING, said, True, other)
        plain = self._theta(unscaled=True)
        if ours.turns_at(reference.frequencies(spec.width, plain), _ESTIMATED):
            return _not_known(
                f"it has theta {plain:.3g} and no scaling, "
                f"where {spec.theta:.3g} and {_scaling(spec)} are right"
            )
        said = "its frequencies are scaled wrongly"
        return self._alone(SCALING, said, spec.kind != "default" and self._ends_are_due())

    def _alone(self, word: str, said: str, is_all: bool, has: Spec | None = None) -> Cause:
        """A scaling brings its own magnitude with it."""
        spec = self._rope.spec
        softmax = _softmax_scale(has or spec) / _softmax_scale(spec)
        table = (scaling.gain(has or spec) / scaling.gain(spec)) ** 2
        if not is_all:
            return _not_known(f"{said}, and more is wrong")
        if not (_all_near(self._gains, softmax * table) and _all_near(self._others, softmax)):
            return _not_known(f"{said}, and the scores have the wrong scale too")
        return word, said

    def _widths_differ(self) -> bool:
        """With a wrong theta, the slowest pairs may stand still on one side only."""
        ours, theirs = self._ours, self._theirs
        moved = torch.maximum(ours.movement, theirs.movement)[ours.turning != theirs.turning]
        narrow, wide = sorted((ours.width, theirs.width))
        return narrow < wide and (bool(moved.max() > 0.5) or narrow < 0.8 * wide)

    def _is_only_width(self) -> bool:
        ours, theirs, spec = self._ours, self._theirs, self._rope.spec
        if ours.width < 4 or "long_factor" in spec.settings:  # which has a factor for each pair
            return not ours.width
        share = (ours.width + 0.5) / spec.head_size
        narrow = _frequencies(self._rope.but(partial_rotary_factor=share))
        is_due = ours.turns_at(narrow) or ours.turns_at(theirs.frequencies[: ours.width // 2])
        return is_due and ours.pairs_neighbours == theirs.pairs_neighbours

    def _theta(self, unscaled: bool = False) -> float:
        """From the two fastest pairs, which a scaling treats alike whatever the theta."""
        ours, theirs, spec = self._ours.frequencies, self._theirs.frequencies, self._rope.spec
        pairs = len(_frequencies(self._rope))
        step, due = (float(each[0] / each[1]) if len(each) > 1 else 1.0 for each in (ours, theirs))
        return float(step**pairs if unscaled else spec.theta * (step / due) ** pairs)

    def _other_scalings(self) -> list[Spec]:
        """None at all, or the same kind with the factor that the slowest pair shows."""
        spec, ours = self._rope.spec, self._ours.frequencies
        others = [spec.but(rope_type="default")]
        if spec.get("factor") and spec.kind != "longrope":
            plain = reference.frequencies(2 * len(_frequencies(self._rope)), spec.theta)
            others.append(spec.but(factor=float(plain[: len(ours)][-1] / ours[-1])))
        return others

    def _ends_are_due(self) -> bool:
        """Then only the ramp between them is wrong."""
        ours, theirs = self._ours.frequencies, self._theirs.frequencies
        return len(ours) == len(theirs) and _all_near(ours[[0, -1]] / theirs[[0, -1]], 1)


def _not_known(seen: str) -> Cause:
    return UNKNOWN, f"the cause is not known, since no one correction removes the error: {seen}"


def _frequencies(rope: Expectation) -> torch.Tensor:
    return scaling.frequencies(rope.spec, rope.length or rope.served)


def _scaling(spec: Spec) -> str:
    kind = spec.kind.removeprefix("deepseek_")
    return "no scaling" if kind == "default" else f"{kind} with a factor of {spec.factor:.3g}"


def _softmax_scale(spec: Spec) -> float:
    is_scaled = spec.kind == "deepseek_yarn" and spec.get("mscale_all_dim")
    return reference.yarn_gain(spec.factor, spec.get("mscale_all_dim")) ** 2 if is_scaled else 1.0


def _all_near(values: torch.Tensor, due: float) -> bool:
    return bool(((values / due - 1).abs() < _ESTIMATED).all())


def _same_dimensions(got: torch.Tensor, due: torch.Tensor) -> torch.Tensor | None:
    """Where each of the reference's dimensions lies in vLLM, which may have permuted and scaled."""
    ours, theirs = (normalize(each.flatten(0, 1).double(), dim=0) for each in (got, due))
    likeness, order = (theirs.T @ ours).max(dim=1)
    return order if likeness.min() > 1 - 1e-5 else None


def _strength(still: Layer) -> torch.Tensor:
    """How much each dimension weighs in a score."""
    query, key = (each[:, 0].double().norm(dim=0) for each in (still.query, still.key))
    return query * key * still.scale


def _growth(moved: Layer, still: Layer) -> torch.Tensor:
    """For each token. Some models scale a query by its position."""
    return moved.query.double().norm(dim=(1, 2)) / still.query.double().norm(dim=(1, 2))


def _ratios(got: Layer, due: Layer) -> torch.Tensor:
    wanted = due.scores()
    return (got.scores() * wanted).sum((1, 2)) / wanted.square().sum((1, 2))


def _rescaled(got: Layer, due: Layer, gains: torch.Tensor) -> Layer:
    """With the due magnitude in each dimension and at each token."""
    even = replace(got, query=got.query / gains)
    return replace(even, query=even.query / _ratios(even, due).abs()[:, None, None])


def _about_scale(got: Layer, due: Layer, where: Sequence[int]) -> str:
    ratios = _ratios(got, due)
    if _all_near(ratios[:2], 1) and not _all_near(ratios[-1:], 1):
        return f"scores at position {where[-1]:,} are {ratios[-1]:.3f} times their due"
    return f"scores are about {float(ratios[1:].median()):.2f} times their due"
