"""Serves a whole draft of one kind, or one that lacks a matrix, and reports what was said."""

import gc
import json
import sys
import tempfile
from pathlib import Path

from generate import DEFAULTS
from vllm import LLM, SamplingParams

from tests.patches.draft_pairs import PAIRS


def serve(pair):
    with tempfile.TemporaryDirectory() as folder:
        target, speculative = pair.save(Path(folder))
        options = {**DEFAULTS, "enable_prefix_caching": False, "kv_cache_memory_bytes": 2**25}
        try:
            llm = LLM(target, **options, speculative_config=speculative)
        except Exception as error:
            return {"refused": str(error)}
    sampling = SamplingParams(temperature=0, max_tokens=4, ignore_eos=True, detokenize=False)
    (output,) = llm.generate({"prompt_token_ids": [5] * 4}, sampling, use_tqdm=False)
    return {"tokens": list(output.outputs[0].token_ids)}


if __name__ == "__main__":
    gc.set_threshold(500_000)
    kind, is_whole = json.loads(sys.argv[1])
    pair = PAIRS[kind]()
    print("RESULT", json.dumps(serve(pair if is_whole else pair.lacking())), flush=True)
