"""Scores a prompt that holds an image, in transformers and in the engine, on a tiny Qwen2.5-VL."""

import json
import sys

import numpy
import torch
from generate import DEFAULTS
from PIL import Image, ImageDraw
from tokenizers import Tokenizer, models, pre_tokenizers
from write_qwen_vl import TEXT, VISION

WORDS = [f"w{number}" for number in range(256)]
SPECIAL = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>", "<|endoftext|>"]


def picture():
    """Wider than it is high, so that the height and width axes cannot be mistaken."""
    image = Image.radial_gradient("L").resize((280, 168)).convert("RGB")
    ImageDraw.Draw(image).ellipse((20, 30, 130, 140), fill="red", outline="blue", width=9)
    return image


def write_model(folder):
    import transformers as hf

    words = Tokenizer(models.WordLevel({w: n for n, w in enumerate(WORDS + SPECIAL)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token=SPECIAL[-1], additional_special_tokens=SPECIAL
    )
    processor = hf.Qwen2_5_VLProcessor(
        hf.Qwen2VLImageProcessor(), tokenizer, hf.Qwen2VLVideoProcessor()
    )
    names = ("vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id")
    # A low base and a fast first section, so that an image's few rows and columns matter.
    rope = {"rope_type": "default", "rope_theta": 20.0, "mrope_section": [16, 24, 24]}
    config = hf.Qwen2_5_VLConfig(
        text_config={**TEXT, "rope_parameters": rope},
        vision_config=VISION,
        **{name: len(WORDS) + index for index, name in enumerate(names)},
    )
    torch.manual_seed(2)
    hf.Qwen2_5_VLForConditionalGeneration(config).bfloat16().save_pretrained(folder)
    processor.save_pretrained(folder)
    model = hf.Qwen2_5_VLForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    return model, processor


@torch.no_grad()
def main(folder, eager):
    from vllm import LLM, SamplingParams

    from rope_shim.probing.fixtures.op_count import count_ops

    model, processor = write_model(folder)
    tail = " ".join(numpy.random.default_rng(0).choice(WORDS[2:], 60))
    text = f"w5 w6 w7 <|vision_start|><|image_pad|><|vision_end|> {tail}"
    inputs = processor(text=[text], images=[picture()], return_tensors="pt")
    ids = inputs["input_ids"][0]

    def tail_logprobs(**options):
        logprobs = model(**inputs, **options).logits[0, :-1].log_softmax(-1)
        return logprobs.gather(1, ids[1:, None])[-60:, 0]

    want = tail_logprobs()
    flat = tail_logprobs(position_ids=torch.arange(len(ids)).expand(3, 1, -1))

    options = {"skip_tokenizer_init": False, "limit_mm_per_prompt": {"image": 1, "video": 0}}
    options["mm_processor_kwargs"] = {"max_pixels": 280 * 168}
    llm = LLM(folder, **{**DEFAULTS, **options, "enforce_eager": eager})
    sampling = SamplingParams(temperature=0, max_tokens=1, prompt_logprobs=0)
    request = {"prompt": text, "multi_modal_data": {"image": picture()}}
    with count_ops() if eager else torch.no_grad() as ops:
        (output,) = llm.generate(request, sampling, use_tqdm=False)
    assert output.prompt_token_ids == ids.tolist()
    steps = list(zip(output.prompt_logprobs, output.prompt_token_ids))[-60:]
    got = torch.tensor([step[token].logprob for step, token in steps])
    result = {
        "error": float((got - want).abs().mean()),
        "error_without_axes": float((flat - want).abs().mean()),
        "kernel_calls": ops["rotary_embedding"] if eager else None,
        "states": llm.collective_rpc("report")[0]["states"],
    }
    print("RESULT", json.dumps(result), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
