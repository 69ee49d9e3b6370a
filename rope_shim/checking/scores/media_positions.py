"""Compares the positions that vLLM gives images and video with their definition."""

from __future__ import annotations

from typing import Any

from rope_shim.checking.blame import cause_of
from rope_shim.checking.result import Fault, Result
from rope_shim.harness import processors, prompts
from rope_shim.harness.prompts import Image, Video
from rope_shim.probing.reference.positions import misplaced

POSITIONS = "positions"
_PROMPTS: dict[str, list[prompts.Part]] = {
    "images": [Image(2, 7), 3, Image(7, 2), Image(3, 3), 2],
    "a video": [3, Video(4, 3, 2, seconds=4.0), 2, Image(2, 3), 5],
}


def judge(model_config: Any) -> Result | None:
    """None for a model that gives media no positions of their own."""
    from vllm.model_executor.model_loader.utils import get_model_architecture

    config = model_config.hf_config
    if not (model_config.uses_mrope and model_config.is_multimodal_model):
        return None
    if config.model_type not in prompts.FAMILIES:
        return Result(left_out=("the positions of media: this family's layout is not known",))
    faults = []
    try:
        model_class = get_model_architecture(model_config)[0]
        takes_video = config.model_type != "paddleocr_vl"
        for name, parts in list(_PROMPTS.items())[: 1 + takes_video]:
            prompt = prompts.compose(config, parts)
            if wrong := misplaced(*prompts.positions(model_class, config, prompt), prompt.spans):
                faults.append(Fault(POSITIONS, f"in a prompt with {name}, {wrong}"))
        if prompts.FAMILIES[config.model_type] == prompts.SECONDS and (wrong := _dropped_rate()):
            faults.append(Fault(POSITIONS, wrong))
    except Exception as error:
        return Result(left_out=(f"the positions of media: {cause_of(error)}",))
    return Result(faults=tuple(faults))


def _dropped_rate() -> str:
    """This fault starts in the input processor, which is the same for the whole family."""
    if not processors.loader_gives_metadata():
        return ""
    seconds = processors.seconds_between_frames(4.0)
    return (
        "" if abs(seconds - 4) < 0.01 else f"frames 4 s apart are taken for {seconds:.3g} s apart"
    )
