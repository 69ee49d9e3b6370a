"""A tiny whole target, and a whole draft for it, for each way of speculating."""

import json
from dataclasses import dataclass

import torch
from safetensors.torch import save_file

from rope_shim.harness import models
from rope_shim.probing.fixtures import checkpoints
from rope_shim.probing.fixtures.checkpoints import (
    ATTENTION,
    HEAD_NORMS,
    MLP,
    NORMS,
    ROW,
    SQUARE,
    TRUNK,
    WIDTH,
    filled,
    under,
)

SIZES = {**checkpoints.SIZES, "torch_dtype": "bfloat16", "rope_theta": 5e5}
del SIZES["num_nextn_predict_layers"]
LLAMA = {**SIZES, "architectures": ["LlamaForCausalLM"], "model_type": "llama"}
QWEN3 = {**SIZES, "architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}
BLOCK = {**ATTENTION, **HEAD_NORMS, **MLP, **NORMS}


@dataclass
class Pair:
    method: str
    target: tuple  # a config and weights
    draft: tuple  # the same object, if the target's checkpoint holds the draft
    matrix: str  # one of the draft's

    def lacking(self, name=None):
        del self.draft[1][name or self.matrix]
        return self

    def save(self, folder):
        """The target's path, and the speculative config."""
        speculative = {"method": self.method, "num_speculative_tokens": 2}
        if self.draft is not self.target:
            speculative["model"] = save(folder / "draft", *self.draft)
        return save(folder / "target", *self.target), speculative


def save(folder, config, weights):
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({name: each.clone() for name, each in weights.items()}, folder / "model.safetensors")
    return str(folder)


def whole(layers, config=QWEN3, block=BLOCK):
    blocks = (under(f"model.layers.{number}", block) for number in range(layers))
    return {**config, "num_hidden_layers": layers}, filled(TRUNK, *blocks)


def llama(layers):
    return whole(layers, LLAMA, {**ATTENTION, **MLP, **NORMS})


def mtp():
    config, weights = checkpoints.ernie()
    config.update(moe_intermediate_size=WIDTH, moe_layer_start_index=5, moe_layer_end_index=5)
    both = config, {**weights, **filled(under("model.layers.0", ATTENTION, MLP, NORMS))}
    return Pair("mtp", both, both, "model.mtp_block.0.self_attn.k_proj.weight")


def eagle():
    layer = under("layers.0", ATTENTION, MLP, {"post_attention_layernorm": ROW})
    draft = dict(LLAMA), filled(layer, {"fc": (WIDTH, 2 * WIDTH)})
    return Pair("eagle", whole(2), draft, "layers.0.mlp.up_proj.weight")


def eagle3():
    wide = {f"self_attn.{each}_proj": (WIDTH, 2 * WIDTH) for each in "qkv"}
    layer = under("midlayer", ATTENTION, wide, MLP, NORMS, {"hidden_norm": ROW})
    weights = filled(layer, {"fc": (WIDTH, 3 * WIDTH), "norm": ROW, "lm_head": (64, WIDTH)})
    weights.update(d2t=torch.zeros(64).long(), t2d=torch.arange(WIDTH) < 64)
    return Pair("eagle3", whole(8), ({**LLAMA, "draft_vocab_size": 64}, weights), "fc.weight")


def dflash():
    models.model_module("qwen3_dflash")
    config = {**QWEN3, "architectures": ["DFlashDraftModel"], "num_target_layers": 8}
    config.update(block_size=4, dflash_config={"mask_token_id": 3, "target_layer_ids": [1, 4]})
    joint = {"fc": (WIDTH, 2 * WIDTH), "hidden_norm": ROW, "norm": ROW}
    draft = config, filled(under("layers.0", BLOCK), joint)
    return Pair("dflash", whole(8), draft, "layers.0.self_attn.v_proj.weight")


def draft_model():
    return Pair("draft_model", whole(2), whole(1), "model.layers.0.self_attn.q_proj.weight")


def gemma4():
    models.model_module("gemma4_mtp")
    text = {key: each for key, each in SIZES.items() if key not in ("rope_theta", "hidden_act")}
    text.update(model_type="gemma4_text", num_hidden_layers=2, tie_word_embeddings=True)
    text.update(layer_types=["sliding_attention", "full_attention"], sliding_window=64)
    text.update(global_head_dim=64, hidden_size_per_layer_input=0, vocab_size_per_layer_input=0)
    norms = {**NORMS, "pre_feedforward_layernorm": ROW, "post_feedforward_layernorm": ROW}

    def weights(block, **more):
        layers = (under(f"model.layers.{number}", block, norms) for number in range(2))
        scalars = {f"model.layers.{number}.layer_scalar": torch.ones(1) for number in range(2)}
        return filled({"model.embed_tokens": SQUARE, "model.norm": ROW}, more, *layers) | scalars

    queries = {name: shape for name, shape in BLOCK.items() if not ("k_" in name or "v_" in name)}
    config = {"architectures": ["Gemma4AssistantForCausalLM"], "model_type": "gemma4_assistant"}
    config.update(text_config={**text, "num_kv_shared_layers": 2}, backbone_hidden_size=WIDTH)
    config.update(tie_word_embeddings=True, torch_dtype="bfloat16")
    draft = config, weights(queries, pre_projection=(WIDTH, 2 * WIDTH), post_projection=SQUARE)
    draft[1]["model.embed_tokens.weight"].neg_()  # its own, as a trained one is
    target = {**text, "architectures": ["Gemma4ForCausalLM"]}, weights(BLOCK)
    return Pair("mtp", target, draft, "model.layers.1.mlp.gate_proj.weight")


PAIRS = {each.__name__: each for each in (mtp, eagle, eagle3, dflash, draft_model, gemma4)}
