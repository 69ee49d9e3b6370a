"""Serves a trained model under configs that meet real defects, stock and patched.

It runs on the older engine. The prompt is a passage of random words, then text, then the passage
again. Perplexity is taken over the text, and recall is the share of the repeat that is predicted.
"""

import json
import math
import os
import random
import subprocess
import sys
import tempfile
from pydoc_data.topics import topics

MODEL, PASSAGE, NEAR, FAR = "HuggingFaceTB/SmolLM2-135M-Instruct", 128, 2048, 10240
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
SAVED_BY_5 = {"rope_parameters": {"rope_type": "default", "rope_theta": 100000}, "rope_theta": None}
UNIT_GAIN = {"rope_scaling": {**YARN, "factor": 16.0, "attention_factor": 1.0}}
# Changes to the file, overrides, and tokens of text.
CASES = {
    "As published": ({}, {}, NEAR),
    "Saved by transformers 5": ({**SAVED_BY_5, "rope_scaling": None}, {}, NEAR),
    "YaRN by a rope_parameters override": ({}, {"rope_parameters": YARN}, NEAR),
    "YaRN by a rope_scaling override": ({}, {"rope_scaling": YARN}, NEAR),
    "The same, past the trained length": ({}, {"rope_scaling": YARN}, FAR),
    "YaRN x16 with attention_factor 1": (UNIT_GAIN, {}, NEAR),
}


def score(model, changes, overrides, distance):
    from perplexity import OPTIONS, with_config
    from vllm import LLM, SamplingParams

    with tempfile.TemporaryDirectory() as folder:
        # Most CPUs emulate bfloat16, at several times the cost.
        options = {**OPTIONS, "dtype": "float32", "hf_overrides": overrides}
        lengths = {"max_model_len": distance + 2 * PASSAGE + 1, "max_num_batched_tokens": 1024}
        try:
            llm = LLM(with_config(model, folder, changes), **options, **lengths)
        except ValueError as error:
            if "max_model_len" not in str(error):
                raise
            return "refuses the length"
        tokenizer = llm.get_tokenizer()
        text = tokenizer.encode("\n".join(topics.values())[: 8 * distance])[:distance]
        words = [each for each in range(1000, 9000) if tokenizer.decode(each)[1:].isalpha()]
        passage = random.Random(0).sample(words, PASSAGE)
        ids = [*passage, *text, *passage]
        sampling = SamplingParams(max_tokens=1, prompt_logprobs=0, detokenize=False)
        (output,) = llm.generate({"prompt_token_ids": ids}, sampling, use_tqdm=False)
    steps = [step[token] for step, token in zip(output.prompt_logprobs[1:], ids[1:])]
    surprise = -sum(each.logprob for each in steps[PASSAGE:-PASSAGE]) / (distance - 1)
    recall = sum(each.rank == 1 for each in steps[1 - PASSAGE :]) / (PASSAGE - 1)
    return f"{math.exp(surprise):.2f}, {recall:.0%}"


def one_side(model, disabled):
    variables = {**os.environ, "ROPE_SHIM_DISABLE": disabled, "HF_HUB_OFFLINE": "1"}
    output = subprocess.check_output([sys.executable, __file__, model], env=variables, text=True)
    return json.loads(output.rpartition("RESULT")[2].splitlines()[0])


def main():
    from huggingface_hub import snapshot_download

    model = snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])
    stock, patched = one_side(model, "all"), one_side(model, "")
    print(f"\n{'perplexity, recall':36}{'stock':>20}{'with rope-shim':>20}")
    for name, before, after in zip(CASES, stock, patched):
        print(f"{name:36}{before:>20}{after:>20}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print("RESULT", json.dumps([score(sys.argv[1], *each) for each in CASES.values()]))
    else:
        main()
