"""Phi-3 in vLLM 0.11.0's engine, in chunks that are shorter than its trained length."""

import json
import tempfile

import tiny
from transformers import Phi3ForCausalLM

TRAINED = 128
FACTORS = {"short_factor": [1.0] * 64, "long_factor": [1.0 + pair for pair in range(64)]}

if __name__ == "__main__":
    from vllm import LLM

    lengths = {"max_position_embeddings": 1024, "original_max_position_embeddings": TRAINED}
    model = tiny.build(Phi3ForCausalLM, **lengths, rope_scaling={"type": "longrope", **FACTORS})
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        llm = LLM(
            folder,
            skip_tokenizer_init=True,
            dtype="float32",
            enforce_eager=True,
            max_logprobs=tiny.VOCABULARY,
            block_size=16,
            max_num_seqs=4,
            max_num_batched_tokens=48,
            enable_prefix_caching=True,
            distributed_executor_backend="uni",
            compilation_config={"custom_ops": ["none"]},
        )
    steps = {
        "short": [tiny.prompt(100)],
        "long, after a short one that began alike": [tiny.prompt(300)],
        "the same again": [tiny.prompt(300)],
        "long": [tiny.prompt(TRAINED + 1, 1)],
        "mixed": [tiny.prompt(each, seed) for seed, each in enumerate((200, 30, 260, 90), 2)],
    }
    outputs = {name: tiny.ask(llm, prompts, 3) for name, prompts in steps.items()}
    (growing,) = outputs["growing"] = tiny.ask(llm, [tiny.prompt(TRAINED - 9, 9)], 30)
    result = {
        "errors": {k: max(tiny.error(model, each) for each in v) for k, v in outputs.items()},
        "cached": [each[0].num_cached_tokens for each in outputs.values()][:3],
        "grown": [len(growing.outputs[0].token_ids), growing.outputs[0].finish_reason],
    }
    print("RESULT", json.dumps(result), flush=True)
