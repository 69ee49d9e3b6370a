"""Starts the engine, runs prompts of token ids, and reports on them and on the worker."""

import json
import os
import sys

DEFAULTS = {
    "skip_tokenizer_init": True,
    "dtype": "bfloat16",
    "max_model_len": 256,
    "max_num_batched_tokens": 256,
    "max_num_seqs": 2,
    "enforce_eager": True,
    "distributed_executor_backend": "uni",
    "disable_log_stats": False,
    "worker_extension_cls": "generate.WorkerReport",
}


class WorkerReport:
    def report(self):
        from vllm.distributed.kv_transfer.kv_connector.v1.nixl import metadata

        import rope_shim

        states = {each["id"]: each["state"] for each in rope_shim.status()["patches"]}
        nixl = metadata.compute_nixl_compatibility_hash(self.vllm_config, "CPU_ATTN")
        return {"pid": os.getpid(), "parent": os.getppid(), "states": states, "nixl": nixl}


def main(options, prompts, max_tokens, score=False):
    from vllm import LLM, SamplingParams

    llm = LLM(**{**DEFAULTS, **options})
    sampling = SamplingParams(
        temperature=0,
        max_tokens=max_tokens,
        ignore_eos=True,
        detokenize=False,
        prompt_logprobs=0 if score else None,
    )
    outputs = llm.generate([{"prompt_token_ids": ids} for ids in prompts], sampling, use_tqdm=False)
    metrics = {each.name: getattr(each, "value", None) for each in llm.get_metrics()}
    result = {
        "pid": os.getpid(),
        "worker": llm.collective_rpc("report")[0],
        "tokens": [list(output.outputs[0].token_ids) for output in outputs],
        "drafted": metrics.get("vllm:spec_decode_num_draft_tokens"),
        "accepted": metrics.get("vllm:spec_decode_num_accepted_tokens"),
    }
    if score:
        steps = zip(outputs[0].prompt_logprobs[1:], outputs[0].prompt_token_ids[1:])
        result["logprobs"] = [step[token].logprob for step, token in steps]
    print("RESULT", json.dumps(result), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
