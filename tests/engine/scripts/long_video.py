"""Sends a tiny Qwen2.5-VL a video that is too long for its table, between two that are not."""

import json
import sys
from pathlib import Path

import numpy
from generate import DEFAULTS
from video_prompt import write_model

from rope_shim.harness import processors


def main(folder):
    from vllm import LLM, SamplingParams

    write_model(Path(folder))
    options = {"skip_tokenizer_init": False, "limit_mm_per_prompt": {"image": 0, "video": 2}}
    llm = LLM(folder, **{**DEFAULTS, **options})

    def ask(*durations):
        frames = numpy.zeros((8, 56, 56, 3), "uint8")
        about = {"total_num_frames": 8, "frames_indices": [*range(8)], "do_sample_frames": False}
        videos = [(frames, {**about, "fps": 8 / each, "duration": each}) for each in durations]
        text = "a" + processors.QWEN2_5_VL["video"] * len(videos)
        try:
            request = {"prompt": text, "multi_modal_data": {"video": videos}}
            llm.generate(request, SamplingParams(max_tokens=2), use_tqdm=False)
        except Exception as error:
            return type(error).__name__
        return "served"

    # The video of 5 s first comes in a request that is refused, and must not be taken for cached.
    answers = []
    for durations in ([2000], [2000, 2001], [5, 7 * 86400], [5]):
        answers.append(ask(*durations))
        if answers[-1] not in ("served", "ValueError"):
            break  # the engine is dead, and the next request would wait for ever
    print("RESULT", json.dumps({"answers": answers}), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
