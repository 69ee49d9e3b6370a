"""Times the whole eager engine with and without the fused MRoPE, alternating in one process.

The model has Qwen2.5-VL-3B's text layers, though only four of them, and random weights. It runs in
float32, since a CPU without AVX-512 multiplies bfloat16 matrices very slowly.
"""

import os
import tempfile
import time

import torch
from transformers import Qwen2_5_VLConfig

PROMPT_TOKENS, NEW_TOKENS, ROUNDS = 256, 16, 7
TEXT = {
    "vocab_size": 1024,
    "hidden_size": 2048,
    "intermediate_size": 11008,
    "num_hidden_layers": 4,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]},
}


def start_engine(folder):
    from vllm import LLM

    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    config = Qwen2_5_VLConfig(text_config=TEXT, vision_config={"depth": 1})
    config.architectures = ["Qwen2_5_VLForConditionalGeneration"]
    config.save_pretrained(folder)
    return LLM(
        folder,
        load_format="dummy",
        dtype="float32",
        skip_tokenizer_init=True,
        enforce_eager=True,
        enable_prefix_caching=False,
        max_model_len=2048,
        distributed_executor_backend="uni",
        limit_mm_per_prompt={"image": 0, "video": 0},
    )


def seconds(llm, prompt_tokens, new_tokens):
    from vllm import SamplingParams

    sampling = SamplingParams(
        max_tokens=new_tokens, temperature=0, ignore_eos=True, detokenize=False
    )
    start = time.perf_counter()
    llm.generate([{"prompt_token_ids": [5] * prompt_tokens}], sampling, use_tqdm=False)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        llm = start_engine(folder)
    torch.set_num_threads(1)
    (ropes,) = llm.apply_model(lambda model: [m for m in model.modules() if hasattr(m, "_fused")])
    assert ropes
    print(f"\nwhole engine, best of {ROUNDS}   stock ms   shim ms   change")
    for name, sizes in {"prefill": (PROMPT_TOKENS, 1), "decode": (1, NEW_TOKENS)}.items():
        times = {False: [], True: []}
        for fused in (False, True) * ROUNDS:
            for rope in ropes:
                rope._fused = fused
            times[fused].append(1e3 * seconds(llm, *sizes))
        stock, shim = min(times[False]), min(times[True])
        print(f"{name:8}{max(sizes):6} tokens{stock:14.1f}{shim:10.1f}{shim / stock - 1:+9.1%}")


if __name__ == "__main__":
    main()
