"""Writes a miniature that the real engine can serve, and whose log-probs hang on its ropes."""

from __future__ import annotations

import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from rope_shim.checking.logprobs import drafter, weights
from rope_shim.checking.logprobs.plan import DECODED, FEWEST_TOKENS, IMAGE, VIDEO, Plan
from rope_shim.checking.read import files, spellings
from rope_shim.checking.read.model import Model
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import in_transformers, in_vllm, shrinking
from rope_shim.checking.scores.miniature import Miniature, changed
from rope_shim.compat import serving
from rope_shim.harness import configs, processor_files

_VOCABULARY = 320  # room for a vision model's markers
_KEY_HEADS = r"\w*(key_value|kv)\w*heads?|num_attention_groups|multi_query_group_num"
# They would only flatten the log-probs, or drown what attention adds.
_MULTIPLIERS = (
    r"logits?_scal(e|ing)|scale_(emb|depth)|(embedding|residual|lm_head|output)_multiplier"
)
_KEPT_OF_A_DRAFT = r"enforce_eager|disable_padded_drafter_batch|\w+_backend"
_FIXED_WIDTHS = {"falcon": "ffn_hidden_size", "phi": "intermediate_size"}  # vLLM reads neither
# Each names the first layer of another kind, or how often one comes.
_PERIODS = ("sliding_window_pattern", "full_attention_interval", "no_rope_layer_interval")


def write(miniature: Miniature, tokens: int) -> Plan:
    """Raises `NotCompared`."""
    if not miniature.specs:
        raise NotCompared("the config has no rope settings")
    if miniature.model.text.get("dual_chunk_attention_config"):
        raise NotCompared("transformers has no dual chunk attention")
    folder = miniature.folder / "served"
    folder.mkdir()
    model, media, left_out = _with_media(shrunk(miniature), miniature, folder)
    whole = weights.build(model.meant)
    if unread := in_transformers.unread(whole, miniature.model.text, miniature.specs):
        raise NotCompared(unread[0])
    speculative, drafts = None, {}
    try:
        if speculative := _speculative(model):
            drafts = drafter.Drafter(model.meant, whole).stored
            model = replace(model, document=drafter.served_config(model.document))
    except NotCompared as reason:
        speculative = None
        left_out.append(f"in the engine, the draft: {reason}")
    _save(whole, drafts, model, folder)

    tokens = min(tokens, miniature.served_length - DECODED)
    if (kept := miniature.filled.get("index_topk")) and tokens > kept - DECODED:
        tokens = kept - DECODED  # beyond it, rounding decides which tokens are attended to
        left_out.append("in the engine, the sparse indexer's choice of tokens")
    if tokens < FEWEST_TOKENS:
        raise NotCompared(f"it takes a context of {FEWEST_TOKENS + DECODED} tokens")
    switch = max(each.trained * (each.kind == "longrope") for each in miniature.specs.values())
    # No longer than it takes to get the server's table: the engine sets memory aside for it.
    length = min(miniature.served_length, max(tokens + DECODED, switch + 1, 1024))
    if miniature.model.document.get("quantization_config") or "quantization" in model.line.options:
        left_out.append("in the engine, quantised weights")
    if model.line.options.get("video_pruning_rate"):
        left_out.append("in the engine, video pruning")
    options = overrides_of(model)
    options.update({"speculative_config": speculative} if speculative else {})
    options.update(max_model_len=length, dtype=str(miniature.dtype).removeprefix("torch."))
    if model.is_mistrals:
        options.update(config_format="mistral", load_format="safetensors")
    if miniature.whole.is_multimodal_model:
        limits = {kind: int(kind in media) for kind in (IMAGE, VIDEO, "audio")}
        options.update(limit_mm_per_prompt=limits, skip_tokenizer_init=not media)
    return Plan(str(folder), model.meant, options, tokens, switch, media, left_out)


def overrides_of(model: Model) -> dict[str, Any]:
    options = {key: each for key, each in model.line.options.items() if key == "hf_overrides"}
    return configs.without_code(shrinking.cleaned(options))


def _speculative(model: Model) -> dict[str, Any] | None:
    """The line's, for the miniature's own MTP layer. Raises `NotCompared` for any other draft."""
    options = model.line.options
    if not model.line.speculation:
        return None
    given = dict(options.get("speculative_config") or {})
    if not str(method := given.get("method") or options.get("spec_method")).endswith("mtp"):
        raise NotCompared("only an MTP layer has a reference")
    asked = given.get("num_speculative_tokens") or options.get("spec_tokens") or 1
    tokens = min(asked, drafter.family_of(model.meant).steps)
    kept = {key: each for key, each in given.items() if re.fullmatch(_KEPT_OF_A_DRAFT, key)}
    return {**kept, "method": method, "num_speculative_tokens": tokens}


def shrunk(miniature: Miniature) -> Model:
    """To a few layers. What a kernel is compiled for, such as a latent's width, stays."""
    model = miniature.model
    text = model.document if model.is_mistrals else {**miniature.filled, **model.text}
    ranks = model.line.options.get("tensor_parallel_size", 1)
    heads = max(4, 2 * ranks)
    is_grouped = any(
        re.fullmatch(_KEY_HEADS, key) and each not in (None, text.get("num_attention_heads"))
        for key, each in text.items()
        if not key.startswith("linear")
    )
    sizes = (
        (r"\w*lora_rank|mamba_chunk_size", sys.maxsize),
        (r"linear_\w*heads", heads),
        (_KEY_HEADS, heads // 2 if is_grouped else heads),
        (shrinking.HEADS, heads),
        (shrinking.WIDTHS, 128 * ranks),
        (r"(\w+_)?vocab_size(_per_layer_input|_base)?", _VOCABULARY),
    )
    least = max([2, *(text[key] for key in _PERIODS if type(text.get(key)) is int)])
    changes = shrinking.few_layers(text, least)
    changes.update(shrinking.changes_for({**text, **changes}, sizes))
    changes.update({key: 1.0 for key in text if re.fullmatch(_MULTIPLIERS, key) and text[key]})
    if text.get("num_kv_shared_layers"):  # they are the last ones, which have gone
        changes["num_kv_shared_layers"] = 0
    if key := _FIXED_WIDTHS.get(str(text.get("model_type"))):
        changes[key] = 4 * changes["hidden_size"]
    small = changed(model, changes)
    return replace(small, document=_with_small_towers(small.document, model.document, heads))


def _with_small_towers(document: Json, whole: Json, heads: int) -> dict[str, Any]:
    small = shrinking.with_shallow_towers(document)
    if document.get("model_type") not in processor_files.FILES:
        return small  # whose tower is never run
    tower = in_transformers.model_class(document).config_class.sub_configs["vision_config"]
    tower = {**tower().to_dict(), **whole.get("vision_config", {})}
    width = "embed_dim" if document["model_type"] == "qwen2_vl" else "hidden_size"
    hidden = spellings.text_config(document)["hidden_size"]
    changes = {"hidden_size": hidden, "out_hidden_size": hidden, "intermediate_size": 64 * heads}
    changes.update({width: tower[width] // tower["num_heads"] * heads, "num_heads": heads})
    changes.update(depth=2, fullatt_block_indexes=[1], deepstack_visual_indexes=[0])
    changes = {key: each for key, each in changes.items() if tower.get(key)}
    return {**small, "vision_config": {**small.get("vision_config", {}), **changes}}


def _with_media(
    model: Model, miniature: Miniature, folder: Path
) -> tuple[Model, list[str], list[str]]:
    """The model with the toy tokenizer's markers, the media to try, and what is left out."""
    whole = miniature.whole
    media = [kind for kind in (IMAGE, VIDEO) if whole.uses_mrope and serving.takes(whole, kind)]
    if not media:
        return model, [], []
    if not (family := processor_files.FILES.get(str(model.document.get("model_type")))):
        return model, [], ["in the engine, images and video: this family's layout is not known"]
    document = processor_files.write_files(folder, {**family, "config": model.document})
    return replace(model, document=document), media, []


def _save(whole: Any, drafts: dict[str, Any], model: Model, folder: Path) -> None:
    scratch, state = folder.with_name("saved"), whole.state_dict()
    in_transformers.save(whole, scratch, lambda name: bool(state[name].numel()))
    saved = in_vllm.renamed(in_vllm.read_weights(scratch), str(model.meant.get("model_type")))
    save_file({**drafts, **saved}, folder / "model.safetensors", {"format": "pt"})
    configs.write(folder, model.document, files.PARAMS if model.is_mistrals else files.CONFIG)
