"""Serves checkpoints whose MTP layer is always right, if it is served as it was trained."""

import gc
import json
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import torch
from draft_families import GATED, qwen3_5
from generate import DEFAULTS
from mtp_runs import draft_counts
from safetensors.torch import save_file

from rope_shim.harness import world
from rope_shim.probing.fixtures import checkpoints
from rope_shim.probing.fixtures.checkpoints import ATTENTION, MLP, NORMS, ROW, WIDTH, filled, under

STRIDE = 7


def perfect(weights, gain, embedding, joint):
    """Blocks add nothing, and the head maps each token's embedding to the token STRIDE on."""
    basis = torch.linalg.qr(world.noise(WIDTH, WIDTH))[0]
    quiet = {k: torch.full_like(v, gain if v.ndim == 1 else 0) for k, v in weights.items()}
    own = {
        embedding: basis,
        "lm_head.weight": basis.roll(STRIDE, 0),
        joint: torch.eye(WIDTH, 2 * WIDTH),
    }
    return {name: each.bfloat16().contiguous() for name, each in {**quiet, **own}.items()}


def qwen():
    config, weights = qwen3_5()
    trunk = "model.language_model"
    weights.update(filled(under(f"{trunk}.layers.0", GATED, MLP, NORMS), {f"{trunk}.norm": ROW}))
    return config, perfect(weights, 0, f"{trunk}.embed_tokens.weight", "mtp.fc.weight")


def with_override():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256}
    options = {"hf_overrides": {"rope_parameters": yarn}, "max_model_len": 1024}
    return *qwen(), {**options, "language_model_only": True, "max_num_batched_tokens": 1024}, 400


def quantised():
    config, weights = qwen()
    config["quantization_config"] = checkpoints.int8("re:.*language_model.*")
    return config, weights, {"language_model_only": True}, 3


def ernie(layers=1):
    """The final norm flips half the signs, and the head flips them back."""
    config, weights = checkpoints.ernie()
    config.update(moe_intermediate_size=WIDTH, moe_layer_start_index=99, moe_layer_end_index=99)
    config.update(num_hidden_layers=layers)
    for number in range(layers):
        weights.update(filled(under(f"model.layers.{number}", ATTENTION, MLP, NORMS)))
    weights = perfect(weights, 1, "model.embed_tokens.weight", "model.mtp_linear_proj.0.weight")
    weights["model.norm.weight"][::2] *= -1
    weights["lm_head.weight"][:, ::2] *= -1
    return config, weights, {}, 3


def to_the_last_token():
    """Its table is cut to what is served, and the request fills that."""
    config, weights = qwen()
    config["text_config"]["max_position_embeddings"] = 2**23
    return config, weights, {"language_model_only": True}, 256 - 20


@contextmanager
def started(config, weights, options, draft_tokens=1):
    from vllm import LLM

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        save_file(weights, Path(folder, "model.safetensors"))
        speculative = {"method": "mtp", "num_speculative_tokens": draft_tokens}
        options = {**DEFAULTS, "enable_prefix_caching": False, **options}
        options.update({"speculative_config": speculative} if draft_tokens else {})
        yield LLM(folder, **options, kv_cache_memory_bytes=2**26)


def ask(llm, prompt_length, count=20):
    from vllm import SamplingParams
    from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT

    before = draft_counts(llm)
    sampling = SamplingParams(temperature=0, max_tokens=count, ignore_eos=True, detokenize=False)
    (output,) = llm.generate({"prompt_token_ids": [5] * prompt_length}, sampling, use_tqdm=False)
    drafted, accepted = (new - old for new, old in zip(draft_counts(llm), before))
    tokens = list(output.outputs[0].token_ids)
    return {
        "tokens": tokens,
        "text is right": tokens == [(5 + STRIDE * n) % WIDTH for n in range(1, count + 1)],
        "acceptance": accepted / max(drafted, 1),
        "rows": [len(rope.cos_sin_cache) for rope in _ROPE_DICT.values()],
    }


def run(config, weights, options, prompt_length):
    with started(config, weights, options) as llm:
        return ask(llm, prompt_length)


if __name__ == "__main__":
    gc.set_threshold(500_000)
    print("RESULT", json.dumps(run(*globals()[json.loads(sys.argv[1])]())), flush=True)
