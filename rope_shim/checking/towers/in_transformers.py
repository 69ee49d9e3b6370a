"""Makes a tower small, gives it seeded weights, and runs it in transformers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from rope_shim.checking.read import spellings
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.scores import in_transformers, in_vllm, layers, shrinking
from rope_shim.checking.scores.layers import TOWER
from rope_shim.checking.towers import samples
from rope_shim.checking.towers.samples import Sample

# With these at zero attention adds nothing, and so no rope inside it can matter.
WAY_OUT = re.compile(r"(attn|attention)\.(proj|o_proj|out_proj|dense|wo)\.|\.wo\.")
_HEADS = ("num_heads", "num_attention_heads", "encoder_attention_heads")
_SIZES = (
    r"hidden_size|embed_dim|d_model|intermediate_size|encoder_ffn_dim|\w*(in|out)put_dim|"
    r"num_(\w+_)?heads|encoder_attention_heads"
)
_LISTED = {"fullatt_block_indexes": [1], "deepstack_visual_indexes": [0]}


class Output(NamedTuple):
    embeddings: torch.Tensor
    encoded: torch.Tensor | None  # what the projector is given, where it is a part of its own


@dataclass(frozen=True)
class Expected:
    sample: Sample
    weights: dict[str, torch.Tensor]  # under a published checkpoint's names
    output: Output
    control: Output  # with attention adding nothing


def sample_for(document: Json) -> Sample | None:
    parsed = in_transformers.parse(document)
    with in_transformers.or_not_compared("describe the tower"):
        parsed = getattr(parsed, "thinker_config", parsed)
        return samples.for_config(parsed, in_transformers.model_class(document))


def shrunk(document: Json) -> dict[str, Any]:
    """Two layers of two heads, each of its real size. The language model is small already."""
    parsed = in_transformers.parse(document)
    parsed, holder = getattr(parsed, "thinker_config", parsed), "thinker_config"
    hidden = in_transformers.text_part(parsed).hidden_size
    small = dict(document.get(holder) or document)
    for key in ("vision_config", "audio_config"):
        tower = getattr(parsed, key).to_dict() if getattr(parsed, key, None) else {}
        if not (heads := next((tower[each] for each in _HEADS if tower.get(each)), None)):
            continue
        sizes = (k for k, each in tower.items() if re.fullmatch(_SIZES, k) and type(each) is int)
        changes: dict[str, Any] = {k: max(tower[k] * 2 // heads, 1) for k in sizes}
        outer = ["out_hidden_size", "text_hidden_size", "output_dim"]
        outer += ["hidden_size"] * (parsed.model_type == "qwen2_vl")
        changes.update({k: hidden for k in outer if tower.get(k)})
        changes.update({k: each for k, each in _LISTED.items() if tower.get(k)})
        changes.update({k: 2 for k in shrinking.TOWER_DEPTHS if tower.get(k)})
        changes.update({k: tower[k][-2:] for k in ("layer_types",) if tower.get(k)})
        small[key] = {**(small.get(key) or {}), **changes}
    return {**document, holder: small} if spellings.text_key(document) == holder else small


def expect(document: Json, sample: Sample, folder: Path) -> Expected:
    """Raises `NotCompared`."""
    whole = in_transformers.build(document)
    model = getattr(whole, "thinker", whole)
    used = {name: each for name, each in whole.named_parameters() if is_towers(name)}
    layers.require_small(used.values())
    for name, weight in used.items():
        noise = in_transformers.seeded_noise(name, weight.shape)
        if weight.ndim < 2:
            noise = noise / 10 + name.endswith(("weight", "scale"))
        weight.data = noise / noise[0].numel() ** 0.5 if weight.ndim > 1 else noise
    in_transformers.save(whole, folder, is_towers)
    weights, output = in_vllm.read_weights(folder), _run(model, sample)
    for name in filter(WAY_OUT.search, used):
        used[name].data = torch.zeros_like(used[name])
    return Expected(sample, weights, output, _run(model, sample))


def is_towers(name: str) -> bool:
    is_outside = TOWER.search(name) or re.search("merger|mlp_AR|adapter", name)
    return bool(is_outside) and not re.search("lm_head|talker|2wav|mtp|vision_moe", name)


def _run(model: Any, sample: Sample) -> Output:
    name = "get_image_features" if sample.kind == samples.VISION else "get_audio_features"
    with in_transformers.or_not_compared("run the tower"), torch.no_grad():
        encode = getattr(getattr(model, "model", None), name, None) or getattr(model, name)
        with projectors_input(model) as encoded:
            found = encode(**sample.for_transformers)
        pooled = getattr(found, "pooler_output", None)
        found = getattr(found, "last_hidden_state", found) if pooled is None else pooled
        if isinstance(found, tuple) and not torch.is_tensor(found[0]):  # with deeper features
            found = found[0]
        return Output(rows(found), next(iter(encoded), None))


@contextmanager
def projectors_input(model: Any) -> Iterator[list[torch.Tensor]]:
    seen: list[torch.Tensor] = []

    def note(_: Any, args: Any) -> None:
        seen.extend(rows(each).clone() for each in args[:1])

    with ExitStack() as stack:
        for path, module in model.named_modules():
            if path.endswith("multi_modal_projector"):
                stack.enter_context(module.register_forward_pre_hook(note))
        yield seen


def rows(found: Any) -> torch.Tensor:
    """One for each token, from a tensor or from one for each picture."""
    return torch.cat([each.reshape(-1, each.shape[-1]) for each in found])
