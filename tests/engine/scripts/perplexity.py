"""Serves a trained model under one config after another, and scores the same text with each."""

import gc
import json
import math
import sys
import tempfile
from pathlib import Path

OPTIONS = {
    "dtype": "bfloat16",
    "max_num_seqs": 1,
    "enforce_eager": True,
    "distributed_executor_backend": "uni",
    "enable_prefix_caching": False,
    "kv_cache_memory_bytes": 2**29,
}


def with_config(model, folder, changes):
    """The same weights and tokenizer. A change to None takes that key out."""
    for file in Path(model).iterdir():
        if file.name != "config.json":
            Path(folder, file.name).symlink_to(file)
    config = {**json.loads(Path(model, "config.json").read_text()), **changes}
    kept = {key: value for key, value in config.items() if changes.get(key, 0) is not None}
    Path(folder, "config.json").write_text(json.dumps(kept))
    return folder


def run(model, text, tokens, changes=None, options=None):
    from vllm import LLM, SamplingParams

    with tempfile.TemporaryDirectory() as folder:
        lengths = {"max_model_len": tokens + 1, "max_num_batched_tokens": tokens + 1}
        llm = LLM(with_config(model, folder, changes or {}), **OPTIONS, **lengths, **options or {})
        ids = llm.get_tokenizer().encode(text)[:tokens]
        sampling = SamplingParams(temperature=0, max_tokens=1, prompt_logprobs=0)
        (output,) = llm.generate({"prompt_token_ids": ids}, sampling, use_tqdm=False)
    logprobs = [step[token].logprob for step, token in zip(output.prompt_logprobs[1:], ids[1:])]
    return math.exp(-sum(logprobs) / len(logprobs))


if __name__ == "__main__":
    gc.set_threshold(500_000)
    job = json.loads(sys.argv[1])
    shared = job["model"], Path(job["text"]).read_text(), job["tokens"]
    results = {name: run(*shared, **each) for name, each in job["runs"].items()}
    print("RESULT", json.dumps(results), flush=True)
