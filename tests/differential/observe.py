"""Run beside a vLLM release: OUTPUT COUNT. What its parser and models make of each draw."""

import copy
import gc
import importlib
import json
import logging
import sys
import tempfile
from pathlib import Path

import transformers

from rope_shim.checking.blame import cause_of
from rope_shim.checking.scores.in_vllm import VllmModel
from rope_shim.harness import configs, models, speculating, world
from tests.differential import draws, probe

IS_5 = transformers.__version__.startswith("5.")


class Heard(logging.Handler, list):
    __hash__ = logging.Handler.__hash__

    def emit(self, record):
        self.append(record.getMessage())


def function_of(edits):
    def edit(config):
        if config.architectures == [""] and edits[0] == ("nested", True):
            return config  # vLLM tries a function on an empty config first
        part = config
        for verb, *given in edits:
            if verb == "nested":
                part = config.text_config if given[0] else config
            elif verb == "set":
                setattr(part, given[0], copy.deepcopy(given[1]))
            elif verb == "copy":
                config = copy.deepcopy(config)
            elif rope := getattr(part, draws.OLD, None) or getattr(part, draws.NEW, None):
                rope = rope.get("full_attention", rope)
                rope.pop(given[0], None) if verb == "pop" else rope.update([given])
        return config

    return edit


def layers_of(model):
    """Each attention layer's turned query, softmax scale and number of rows."""
    found = []
    for path, module in model.named_modules():
        if "visual" in path or "vision" in path or "mla_attn" in path:
            continue
        rope = module._modules.get("rotary_emb")
        if hasattr(rope, "cos_sin_cache"):
            query = models.turn(rope, probe.POSITIONS, probe.QUERY[:, None].float())
            scale = getattr(module, "scaling", None) or module.attn.scale
            found.append([query.flatten().tolist(), scale, len(rope.cos_sin_cache)])
        elif rope is not None:  # the Transformers back end's, which serves every layer
            for kind in getattr(module.config, "layer_types", None) or ("", ""):
                prefix = f"{kind}_" if hasattr(rope, f"{kind}_inv_freq") else ""
                freqs, gain = (getattr(rope, prefix + n) for n in ("inv_freq", "attention_scaling"))
                found.append([probe.turned(freqs, gain, True).tolist(), draws.HEAD**-0.5, None])
    return found


def observe(draw, vllm_config, folder):
    options = {"max_model_len": draw.max_model_len}
    if draw.overrides or draw.edits:
        options["hf_overrides"] = draw.overrides or function_of(draw.edits)
    parsed = configs.parse_in(folder, draw.document, **options)
    model = VllmModel(vllm_config, parsed, probe.POSITIONS.tolist())
    model.build()
    layers = layers_of(model.model)
    if draw.with_draft:
        from vllm.model_executor.model_loader.utils import initialize_model

        with speculating.serving(parsed, {}) as config:
            draft = config.speculative_config.draft_model_config
            layers += layers_of(initialize_model(config, model_config=draft))
    traces = str(parsed.hf_config.to_dict()).count("rope_shim") - str(draw.document).count(
        "rope_shim"
    )
    return {"layers": layers, "length": parsed.max_model_len, "has_trace": traces > 0}


def main(output, count):
    gc.set_threshold(100_000)
    importlib.import_module("vllm.platforms")
    heard, seen = Heard(logging.WARNING), []
    logging.getLogger("rope_shim").addHandler(heard)
    with tempfile.TemporaryDirectory() as scratch, world.alone_on_cpu() as config:
        from vllm import ModelRegistry

        from tests.differential.plugin import PluginForCausalLM

        ModelRegistry.register_model("PluginForCausalLM", PluginForCausalLM)
        for number in range(int(count)):
            (folder := Path(scratch, str(number))).mkdir()  # vLLM remembers what a path held
            heard.clear()
            try:
                found = observe(draws.draw(number), config, folder)
            except Exception as error:
                found = {"error": f"{type(error).__name__}: {cause_of(error)}"}
            seen.append({**found, "warnings": list(heard)})
    Path(output).write_text(json.dumps({"transformers": "5" if IS_5 else "4", "draws": seen}))


if __name__ == "__main__":
    main(*sys.argv[1:])
