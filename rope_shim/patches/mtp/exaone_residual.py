"""Stops EXAONE 4.5's MTP from adding the residual twice.

It inherits a `forward` written for blocks that leave the last addition to the final norm. EXAONE's
own block has made that addition already.
"""

from __future__ import annotations

from typing import Any

import torch

from rope_shim.core.errors import StandDown
from rope_shim.core.swaps import Function, Target


def apply(target: Target) -> None:
    predictor_class = target.module.Exaone4_5MultiTokenPredictor
    if "forward" in vars(predictor_class):
        raise StandDown("this build's EXAONE 4.5 draft has a forward of its own")

    @target.wrap("Exaone4_5MultiTokenPredictor.__init__")
    def hook_final_norm(original: Function, predictor: Any, *args: Any, **kwargs: Any) -> None:
        original(predictor, *args, **kwargs)
        if type(predictor).forward is predictor_class.forward:  # a subclass's own may be right
            predictor.norm.register_forward_pre_hook(_without_residual)
            target.acted(changes_keys=False)


def _without_residual(norm: Any, args: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return args[0], torch.zeros_like(args[0])
