"""Scores the text after a video at two frame rates, in transformers and in the engine."""

import json
import sys
from pathlib import Path

import numpy
import torch
import transformers
from generate import DEFAULTS
from write_qwen_vl import TEXT, VISION

from rope_shim.harness import processor_files, processors

FRAMES, SCORED = 8, 60
TAIL = "".join(numpy.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), SCORED))


def write_model(folder):
    ids = processor_files.write_files(folder, processors.QWEN2_5_VL)
    text = {key: value for key, value in TEXT.items() if key != "rope_parameters"}
    # A low base and a long first section, so that a few steps in time matter.
    text.update(rope_theta=20.0, rope_scaling={"type": "mrope", "mrope_section": [32, 16, 16]})
    config = transformers.Qwen2_5_VLConfig(
        **text,
        vision_config={**VISION, "tokens_per_second": 2},
        **{key: ids[key] for key in processor_files.QWEN_TOKENS},
    )
    torch.manual_seed(2)
    model_class = transformers.Qwen2_5_VLForConditionalGeneration
    model_class(config).bfloat16().save_pretrained(folder)
    return model_class.from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def main(folder):
    from vllm import LLM, SamplingParams

    model = write_model(Path(folder))
    processor = transformers.AutoProcessor.from_pretrained(folder)
    frames = numpy.random.default_rng(1).integers(256, size=(FRAMES, 112, 112, 3), dtype="uint8")
    text = f"abc{processors.QWEN2_5_VL['video']}{TAIL}"
    options = {"skip_tokenizer_init": False, "limit_mm_per_prompt": {"image": 0, "video": 1}}
    llm = LLM(folder, **{**DEFAULTS, **options})
    errors = {}
    for rate in (0.5, 4.0):
        inputs = processor(text=[text], videos=[frames], fps=rate, return_tensors="pt")
        ids = inputs["input_ids"][0]
        inputs["second_per_grid_ts"] = torch.tensor([2 / rate])
        # Transformers 4 rounds those seconds down, which 5 and Qwen's paper do not.
        positions = model.model.get_rope_index(inputs["input_ids"], None, inputs["video_grid_thw"])[
            0
        ]
        is_video = ids == model.config.video_token_id
        first, after = int(is_video.nonzero()[0]), int(is_video.nonzero()[-1]) + 1
        frame = torch.arange(FRAMES // 2).repeat_interleave(16)
        positions[0, 0, is_video] = first + (frame * 2 / rate * 2).long()
        positions[:, 0, after:] = positions[:, 0, :after].max() + 1 + torch.arange(len(ids) - after)
        logprobs = model(**inputs, position_ids=positions).logits[0, :-1].log_softmax(-1)
        want = logprobs.gather(1, ids[1:, None])[-SCORED:, 0]

        about = {"total_num_frames": FRAMES, "fps": rate, "duration": FRAMES / rate}
        request = {"prompt": text, "multi_modal_data": {"video": (frames, about)}}
        sampling = SamplingParams(temperature=0, max_tokens=1, prompt_logprobs=0)
        (output,) = llm.generate(request, sampling, use_tqdm=False)
        assert output.prompt_token_ids == ids.tolist()
        steps = list(zip(output.prompt_logprobs, output.prompt_token_ids))[-SCORED:]
        got = torch.tensor([step[token].logprob for step, token in steps])
        errors[rate] = float((got - want).abs().mean())
    print("RESULT", json.dumps({"errors": list(errors.values())}), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
