"""Compares a miniature's draft logits in vLLM with transformers', for each draft step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from rope_shim.checking.blame import RopeFailure, blamed
from rope_shim.checking.draft.attending import Attending
from rope_shim.checking.logprobs import miniature as for_engine
from rope_shim.checking.logprobs import weights
from rope_shim.checking.logprobs.drafter import Drafter, family_of, served_config
from rope_shim.checking.read import spellings
from rope_shim.checking.read.rope_specs import read_specs
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.result import DRAFT, Fault, NotCompared, tolerance
from rope_shim.checking.scores import layers, readings
from rope_shim.checking.scores.in_transformers import seeded_noise, text_part
from rope_shim.checking.scores.miniature import Miniature
from rope_shim.harness import speculating, stubs
from rope_shim.harness.sampled_tables import SampledTables

_TIMES_A_SCORES = 4  # sharp attention passes an angle's rounding on, enlarged


@dataclass(frozen=True)
class Expected:
    checkpoint: dict[str, torch.Tensor]
    states: torch.Tensor  # in place of the target's. Each position after them is a later step
    positions: list[int]
    logits: list[torch.Tensor]  # under each reading of the config

    @property
    def steps(self) -> int:
        return len(self.positions) - len(self.states) + 1


class LogitsComparison:
    """For the user's model. The right answer is worked out once."""

    def __init__(self, miniature: Miniature) -> None:
        """Raises `NotCompared`."""
        if miniature.model.is_mistrals:
            raise NotCompared("transformers does not read Mistral's format")
        family_of(miniature.model.meant)
        small = for_engine.shrunk(miniature)
        self._expected = expect(small.meant, miniature.positions)
        self._config = served_config(small.document)
        self._options = for_engine.overrides_of(small)
        self.steps = self._expected.steps

    def run(self) -> tuple[Fault, ...]:
        try:
            return judge(self._config, self._options, self._expected)
        except RopeFailure as failure:
            return (Fault(DRAFT, f"it raises on its rope: {failure}"),)


def expect(document: Json, positions: Sequence[int]) -> Expected:
    """Raises `NotCompared`."""
    family = family_of(document)
    served = weights.build(document)
    drafter = Drafter(document, served)
    text, last = text_part(served.config), positions[-1]
    where = sorted({*positions, *range(last - family.steps, last)})
    states = seeded_noise("states", (len(where) - family.steps + 1, text.hidden_size))
    specs = read_specs(spellings.text_config(document), text.to_dict(), last + 1)
    logits = []
    for ids, expectation in readings.of(specs, last + 1):
        with readings.applied(served, specs, expectation, is_own=not ids), torch.no_grad():
            tokens = layers.token_ids(len(where)).tolist()
            logits.append(drafter.logits(states, tokens, torch.tensor(where)))
    inside = "model.language_model" if spellings.text_key(document) else "model"
    names = {"embedding": f"{inside}.embed_tokens.weight", "head": "lm_head.weight"}
    shared = {names[what]: each.clone() for what, each in drafter.shared.items()}
    return Expected({**shared, **drafter.stored}, states, where, logits)


def judge(config: Json, options: Mapping[str, Any], expected: Expected) -> tuple[Fault, ...]:
    """Raises `RopeFailure` or `NotCompared`. `options` are the target's."""
    options = {**options, "dtype": "float32", "max_model_len": expected.positions[-1] + 1}
    asked = {"num_speculative_tokens": expected.steps}
    serving = speculating.server(config, expected.checkpoint, asked, **options)
    with blamed("run the draft"), serving as server:
        got = _logits(server, expected)
    limits = torch.tensor([_TIMES_A_SCORES * tolerance(at) for at in expected.positions])
    errors = [(got - due).norm(dim=1) / due.norm(dim=1) for due in expected.logits]
    if not (wrong := (error := min(errors, key=sum).nan_to_num(99)) > limits).any():
        return ()
    row = int(wrong.nonzero()[0])
    step = max(row - len(expected.states) + 2, 1)
    where = f"at step {step}" + f", from position {expected.positions[row]:,}" * (step == 1)
    return (Fault(DRAFT, f"{where}, its logits are off by {float(error[row:].max()):.2g}"),)


def _logits(server: speculating.Server, expected: Expected) -> torch.Tensor:
    """A later step goes over the whole sequence again, for want of a KV cache."""
    from vllm.forward_context import set_forward_context

    with SampledTables(expected.positions):
        draft = server.load_draft()
    server.lend_vocabulary(draft)
    Attending(draft)
    states, positions = expected.states, torch.tensor(expected.positions)
    tokens = layers.token_ids(len(positions))
    if any(getattr(each, "mrope_section", None) for each in draft.modules()):
        positions = positions.expand(3, -1)
    with set_forward_context(None, server.config), stubs.interpreted_maths():
        while True:
            rows = len(states)
            output = draft.forward(tokens[:rows], positions[..., :rows], states.clone())
            for_head, carried = output if isinstance(output, tuple) else (output, output)
            if rows == len(tokens):
                return speculating.logits_of(draft, for_head)
            states = torch.cat((states, carried[-1:]))
