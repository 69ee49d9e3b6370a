"""A miniature's MTP layer in transformers, with seeded weights and a checkpoint's names."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from rope_shim.checking.logprobs import weights
from rope_shim.checking.logprobs.families import FAMILIES, Family
from rope_shim.checking.read import spellings
from rope_shim.checking.read.spellings import Json
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import in_transformers, in_vllm

_COUNT = "num_hidden_layers"


def family_of(document: Json) -> Family:
    """Raises `NotCompared`."""
    kind = str(in_transformers.text_part(in_transformers.parse(document)).model_type)
    if not (family := FAMILIES.get(kind.removesuffix("_text"))):
        raise NotCompared("no reference is known to be right for this family's MTP layer")
    if not hasattr(getattr(transformers, "modeling_layers", None), "MtpModel"):
        raise NotCompared(f"transformers {transformers.__version__} has no MTP model")
    return family


def served_config(document: Json) -> dict[str, Any]:
    """The miniature's config, with one MTP layer."""
    family, text = family_of(document), spellings.text_config(document)
    lists = _lists_run_on(document, family) if family.lists_run_on else {}
    if text.get("moe_layer_end_index", -1) >= text.get(_COUNT, 1):  # the draft's lies past it
        lists["moe_layer_end_index"] = text[_COUNT] - 1
    text = {key: each for key, each in text.items() if key != "per_layer_config" or each}
    return spellings.with_text(document, {**text, **lists, family.count_key: 1})


def _lists_run_on(document: Json, family: Family) -> dict[str, Any]:
    """Each list by layer, with the entry of the last layer of the draft's type once more."""
    filled = in_transformers.text_part(in_transformers.parse(document)).to_dict()
    text = {**filled, **spellings.text_config(document)}
    types = text.get("layer_types") or ()
    like = max((n for n, each in enumerate(types) if each == family.layer_type), default=-1)
    count = text[_COUNT]
    return {
        key: [*each[:count], each[like]]
        for key, each in text.items()
        if isinstance(each, list)
        and len(each) >= count
        and re.search("types$|theta|factors|lim", key)
    }


def _state_alone(block: Any, given: Any, output: Any) -> Any:
    """GLM-5's block also returns what its indexer chose."""
    return output[0] if isinstance(output, tuple) else output


class Drafter(torch.nn.Module):  # type: ignore[misc]
    """`MtpModel`, around a block that is the last of a model built one layer deeper.

    So transformers itself builds the block and names its weights.
    """

    def __init__(self, document: Json, served: Any) -> None:
        """`served` is the target, from `weights.build`."""
        super().__init__()
        self.family, self.served = family_of(document), served
        self._layers = in_transformers.text_part(served.config).num_hidden_layers
        text = {**spellings.text_config(document), **_lists_run_on(document, self.family)}
        text.update({_COUNT: self._layers + 1, self.family.count_key: 0})
        if self.family.is_dense and "mlp_layer_types" in text:
            text["mlp_layer_types"] = [*text["mlp_layer_types"][:-1], "dense"]
        elif self.family.is_dense:
            text.update(moe_layer_end_index=self._layers - 1)
        deeper = weights.build(spellings.with_text(document, text))
        self.stored = self._block_as_saved(deeper)
        with in_transformers.or_not_compared("build the MTP layer"):
            self.mtp = self._around(deeper)
        self._fill_joint()
        self.requires_grad_(False).eval()

    def _block_as_saved(self, deeper: Any) -> dict[str, torch.Tensor]:
        last = re.compile(rf"^((?!.*(?:vis|audio)).*layers)\.{self._layers}(?=\.)")
        with tempfile.TemporaryDirectory() as folder:
            in_transformers.save(deeper, Path(folder), lambda name: bool(last.match(name)))
            saved = in_vllm.read_weights(Path(folder))
        found = {name: last.match(name) for name in saved}
        self._home = next(each[1] for each in found.values() if each)
        block = self._named(self.family.block)
        return {last.sub(block, name): saved[name] for name, each in found.items() if each}

    def _around(self, deeper: Any) -> Any:
        text = in_transformers.text_part(deeper.config)
        for kind in ("layer_types", "mlp_layer_types"):
            setattr(text, f"mtp_{kind}", (getattr(text, kind, None) or [None])[-1:])
        text.num_mtp_layers = 1
        mtp = transformers.modeling_layers.MtpModel(deeper, 1)
        mtp.layers[0].mtp_block = deeper.get_decoder().layers[-1]
        mtp.layers[0].mtp_block.register_forward_hook(_state_alone)
        mtp.tie_with_main_model(self.served)
        return mtp

    def _fill_joint(self) -> None:
        layer, family = self.mtp.layers[0], self.family
        parts = (layer.enorm, layer.hnorm, layer.eh_proj, layer.post_norm)
        for name, part in zip((*family.joint, family.final_norm), parts):
            if name is None:
                layer.post_norm = self.served.get_decoder().norm
                self.stored["model.norm.weight"] = layer.post_norm.weight.data
                continue
            noise = in_transformers.seeded_noise(name, part.weight.shape)
            if noise.ndim == 1:  # uneven, so that a norm which is applied twice shows
                noise = 1 + noise / 3 - int(weights.adds_one(part))
            part.weight.data = (noise / noise[0].numel() ** 0.5).bfloat16().float()
            self.stored[f"{self._named(name)}.weight"] = part.weight.data
        for name, what in family.copies.items():
            self.stored[f"{self._named(name)}.weight"] = self.shared[what].clone()

    def _named(self, name: str) -> str:
        return name.format(layers=self._home, n=self._layers)

    @property
    def shared(self) -> dict[str, torch.Tensor]:
        parts = self.served.get_input_embeddings(), self.served.get_output_embeddings()
        return {name: each.weight.data for name, each in zip(("embedding", "head"), parts)}

    def logits(
        self, states: torch.Tensor, tokens: Sequence[int], positions: torch.Tensor
    ) -> torch.Tensor:
        """[token, vocabulary]. Past the last of `states`, each row is a later step."""
        ids = torch.tensor([tokens])
        with in_transformers.or_not_compared("run the MTP layer"):
            while True:
                output = self._step(states, ids[:, : len(states)], positions[None, : len(states)])
                if len(states) == len(tokens):
                    return self.mtp.shared_head(output)
                states = torch.cat((states, output[-1:]))

    def _step(self, states: torch.Tensor, ids: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
        """Its own `forward_layer` is new, and takes a jump in the positions for a new prompt."""
        mtp, embeddings = self.mtp, self.mtp.embed_tokens(ids)
        on_axes = where.expand(3, 1, -1) if getattr(mtp.rotary_emb, "mrope_section", 0) else where
        kind = mtp.config.layer_types[:1] if getattr(mtp, "has_per_layer_rope", False) else ()
        turning = mtp.rotary_emb(embeddings, on_axes, *kind)
        mask = mtp.create_masks_for_mtp_layer(0, embeddings, None, None)["attention_mask"]
        return mtp.layers[0](embeddings, states[None], turning, mask, where, None)[0]
