"""Run beside the newest transformers: OUTPUT COUNT. What it computes for what each draw means."""

import json
import sys
from pathlib import Path

import torch
import transformers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3Attention
from transformers.models.gpt_neox.modeling_gpt_neox import GPTNeoXRotaryEmbedding

from tests.differential import draws
from tests.differential.probe import turned


def config_of(settings, length, config_class=transformers.GPTNeoXConfig, **more):
    rope = {key: each for key, each in settings.items() if not key.startswith("mrope")}
    rope = {"rope_type": "default", draws.SHARE: 1.0, **rope}
    sizes = {**draws.SIZES, **more, draws.LENGTH: length}
    return config_class(**sizes, rope_parameters=rope)


def readings(settings, length, neox):
    """Before 0.22, vLLM gives dynamic NTK the base of the longest context on purpose."""
    config, kind = config_of(settings, length), settings.get("rope_type", "default")
    compute = ROPE_INIT_FUNCTIONS.get(kind, GPTNeoXRotaryEmbedding.compute_default_rope_parameters)
    found = [compute(config)]
    if kind == "dynamic":
        found.append(compute(config, seq_len=int(length * settings["factor"])))
    return [turned(freqs, gain, neox).tolist() for freqs, gain in found]


def softmax_scale(draw, settings):
    if draw.family != "deepseek":
        return draws.HEAD**-0.5
    config = config_of(settings, draw.configured, transformers.DeepseekV3Config, **draws.LATENT)
    with torch.device("meta"):
        return DeepseekV3Attention(config, 0).scaling


def layers(draw, settings):
    family = draws.FAMILIES[draw.family]
    plain = {"own theta": draws.LOCAL_THETA, "unscaled": settings[draws.THETA]}.get(family.local)
    ropes = [{draws.THETA: plain} if plain else settings, settings]
    ropes += [settings] * draw.with_draft
    scale = softmax_scale(draw, settings)
    return [{"any of": readings(r, draw.configured, family.neox), "scale": scale} for r in ropes]


def answer(draw):
    if draw.meant is None:
        return None
    return {"4": layers(draw, draw.meant), "5": layers(draw, draw.meant_beside_5 or draw.meant)}


if __name__ == "__main__":
    answers = [answer(draws.draw(number)) for number in range(int(sys.argv[2]))]
    Path(sys.argv[1]).write_text(json.dumps(answers))
