"""Compares what a tower puts out in vLLM with what it does in transformers."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from rope_shim.checking.blame import RopeFailure, blamed
from rope_shim.checking.result import CRASH, Fault, NotCompared, Result
from rope_shim.checking.scores.in_vllm import VllmModel
from rope_shim.checking.scores.miniature import Miniature, Refused
from rope_shim.checking.towers import in_transformers
from rope_shim.checking.towers.in_transformers import WAY_OUT, Expected, Output, is_towers
from rope_shim.compat import serving
from rope_shim.harness import stubs

TOWER = "tower"
_MEDIA = {"vision": ("image", "video"), "audio": ("audio",)}
LIMIT = 0.005  # the two sides' kinds of GELU differ by a fifth of that


class TowerComparison:
    """Raises `NotCompared`. The right answer is worked out once."""

    def __init__(self, miniature: Miniature) -> None:
        if miniature.model.is_mistrals:
            raise NotCompared("transformers does not read Mistral's format")
        self._miniature, small = miniature, miniature.small
        sample = in_transformers.sample_for(small.meant)
        if not (sample and serving.takes(miniature.whole, *_MEDIA[sample.kind])):
            raise NotCompared("the line uses no tower that has a rope")
        self.kind = sample.kind
        self._model = replace(small, document=in_transformers.shrunk(small.document))
        folder = miniature.folder / "tower"
        self._expected = in_transformers.expect(self._model.meant, sample, folder)

    def run(self) -> Result:
        line = self._model.line.but(dtype="float32")
        try:
            configs = self._miniature.parse(replace(self._model, line=line))
            return Result(faults=judge(VllmModel(*configs, [0]), self._expected))
        except RopeFailure as failure:
            return Result(faults=(Fault(CRASH, f"in the {self.kind} tower, {failure}"),))
        except (NotCompared, Refused) as reason:
            return Result(left_out=(f"the {self.kind} tower: {reason}",))


def judge(model: VllmModel, expected: Expected) -> tuple[Fault, ...]:
    """Raises `RopeFailure`, or `NotCompared` where they differ in more than what is turned."""
    model.build_with_towers()
    for name, weight in model.model.named_parameters():
        if is_towers(name) and weight.is_floating_point() and not weight.is_meta:
            weight.data.fill_(torch.nan)  # so that what is not loaded cannot pass for a result
    for layer in (each for each in model.model.modules() if hasattr(each, "quant_method")):
        layer.cpu_linear = torch.nn.functional.linear
    output = _run(model, expected, expected.weights)
    if (error := _error(output.embeddings, expected.output.embeddings)) < LIMIT:
        if _error(expected.control.embeddings, expected.output.embeddings) < 10 * LIMIT:
            raise NotCompared("its attention adds too little for a fault to show")
        return ()
    muted = {k: each * (not WAY_OUT.search(k)) for k, each in expected.weights.items()}
    control, where = _run(model, expected, muted), f"the {expected.sample.kind} tower"
    if _error(control.embeddings, expected.control.embeddings) < LIMIT:
        return (Fault(TOWER, f"{where} attends otherwise, and is off by {error:.2g}"),)
    if _is_only_turned(control, expected.control):
        return (Fault(TOWER, f"{where}'s output is turned otherwise, and is off by {error:.2g}"),)
    raise NotCompared("it differs from transformers' even where nothing turns")


def _run(model: VllmModel, expected: Expected, weights: Mapping[str, torch.Tensor]) -> Output:
    whole, given = model.model, expected.sample.for_vllm
    encode = getattr(whole, "embed_multimodal", None) or whole.get_multimodal_embeddings
    with blamed("load the tower"), model.current():
        whole.load_weights(iter(weights.items()))
    width = expected.output.embeddings.shape[-1]  # deeper features may follow
    watched = in_transformers.projectors_input(whole)
    with blamed("run the tower"), model.current(), stubs.with_free_memory(), watched as encoded:
        found = None
        with suppress(ValueError):
            found = encode(**given)
        if found is None:  # older releases take a batch of requests
            found = encode(**{key: _batched(each) for key, each in given.items()})
        return Output(in_transformers.rows(found)[:, :width], next(iter(encoded), None))


def _batched(value: Any) -> Any:
    return value[None] if torch.is_tensor(value) else [each[None] for each in value]


def _error(got: torch.Tensor, due: torch.Tensor) -> float:
    if got.shape != due.shape:
        raise NotCompared("its output has another shape in vLLM than in transformers")
    if not got.isfinite().all():
        raise NotCompared("vLLM did not load all the weights that it needs")
    return float((got - due).norm() / due.norm())


def _is_only_turned(got: Output, due: Output) -> bool:
    """A rotation leaves each token its length."""
    ours, theirs = got.encoded, due.encoded
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return False
    return _error(ours.norm(dim=-1), theirs.norm(dim=-1)) < 1e-4 < LIMIT < _error(ours, theirs)
