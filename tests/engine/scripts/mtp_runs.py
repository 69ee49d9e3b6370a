"""Starts the engine on one checkpoint after another, in this process, and reports on each."""

import gc
import json
import sys

import mtp_checkpoint
from generate import DEFAULTS

PROMPT, LENGTH = [1, 8, 43], 24
COMPILED = ("compiled", "aot_compiled_fn")  # vLLM sets one of these after a compiled call


def draft_model(llm):
    runner = llm.llm_engine.model_executor.driver_worker.model_runner
    return (getattr(runner, "drafter", None) or runner.speculator).model


def draft_counts(llm):
    metrics = {each.name: getattr(each, "value", 0) for each in llm.get_metrics()}
    kinds = ("draft", "accepted")
    return [metrics.get(f"vllm:spec_decode_num_{kind}_tokens", 0) for kind in kinds]


def generate(llm):
    from vllm import SamplingParams

    before = draft_counts(llm)
    sampling = SamplingParams(temperature=0, max_tokens=LENGTH, ignore_eos=True, detokenize=False)
    (output,) = llm.generate([{"prompt_token_ids": PROMPT}], sampling, use_tqdm=False)
    drafted, accepted = (new - old for new, old in zip(draft_counts(llm), before))
    return {"tokens": list(output.outputs[0].token_ids), "drafted": drafted, "accepted": accepted}


def run(folder, checkpoint=None, draft_tokens=0, options=None, swap_layers=False):
    from vllm import LLM

    mtp_checkpoint.write(folder, **checkpoint or {})
    options = {**DEFAULTS, "model": folder, "kv_cache_memory_bytes": 2**24, **(options or {})}
    if draft_tokens:
        options["speculative_config"] = {"method": "mtp", "num_speculative_tokens": draft_tokens}
    try:
        llm = LLM(**options)
    except ValueError as error:
        return {"error": str(error)}
    result = generate(llm)
    if draft_tokens:
        draft = draft_model(llm)
        layers = draft.model.layers
        result["compiled"] = any(getattr(draft, each, None) for each in COMPILED)
        result["matrices"] = [name for name, _ in layers.named_parameters() if ".rot." in name]
    if swap_layers:  # this proposer drafts with the first MTP layer at every step
        layers["1"], layers["2"] = layers["2"], layers["1"]
        result["swapped"] = generate(llm)
    return result


if __name__ == "__main__":
    gc.set_threshold(500_000)  # collecting often takes a quarter of vLLM's import
    results = {name: run(**each) for name, each in json.loads(sys.argv[1]).items()}
    print("RESULT", json.dumps(results), flush=True)
