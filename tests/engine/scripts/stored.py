"""Serves a model beside something that outlives the server: a KV store, or tensorizer's file."""

import json
import multiprocessing
import os
import sys
from unittest import mock

import tiny
import torch

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
THETA = {"rope_theta": 5e4}
USUAL = {"skip_tokenizer_init": True, "enforce_eager": True, "max_logprobs": tiny.VOCABULARY}
USUAL |= {"max_model_len": 512, "max_num_seqs": 2, "enable_prefix_caching": False}

if multiprocessing.current_process().name.endswith("-1"):  # a node that is set up otherwise
    os.environ.update(json.loads(os.environ.get("SECOND_WORKER", "{}")))


def main(folder, options, yarn=False, length=1024, prompts=(0,), tensorize=False):
    from transformers import Qwen3ForCausalLM
    from vllm import LLM

    def model(**rope):
        rope = {"rope_type": "default", **THETA, **rope}
        return tiny.build(Qwen3ForCausalLM, max_position_embeddings=length, rope_parameters=rope)

    model().bfloat16().save_pretrained(folder)
    overrides = {"hf_overrides": {"rope_parameters": dict(YARN)}}  # vLLM writes its theta into it
    options = {**USUAL, **options, **(overrides if yarn else {})}
    # Tensorizer's loader asks for a device's number even on a CPU.
    with mock.patch.object(torch.accelerator, "current_device_index", return_value=0):
        llm = LLM(folder, **options)
    if tensorize:
        from vllm.model_executor.model_loader import tensorizer

        with mock.patch.object(tensorizer, "serialize_extra_artifacts"):  # it would ask the hub
            config = {"tensorizer_uri": f"{folder}/model.tensors"}
            llm.collective_rpc("save_tensorized_model", kwargs={"tensorizer_config": config})
        return print("RESULT {}", flush=True)
    due = model(**YARN) if yarn else model()
    if options.get("load_format") == "tensorizer":  # whose linear layers cannot run on a CPU
        last = options["max_model_len"] - 1
        (rope,) = llm.apply_model(lambda built: built.model.layers[0].self_attn.rotary_emb)
        cos, _ = due.model.rotary_emb(torch.zeros(1), torch.tensor([[last]]))
        error = (rope.cos_sin_cache[last].chunk(2)[0] - cos.flatten().chunk(2)[0]).abs().max()
        return print("RESULT", json.dumps({"error": float(error)}), flush=True)
    outputs = [tiny.ask(llm, [tiny.prompt(300, seed)])[0] for seed in prompts]
    result = {
        "cached": [each.num_cached_tokens for each in outputs],
        "error": max(tiny.error(due, each) for each in outputs),
    }
    print("RESULT", json.dumps(result), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
