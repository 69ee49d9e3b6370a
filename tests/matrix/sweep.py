"""The differential sweep: seeded settings of every rope type. Runs beside vLLM.

vLLM's rope is compared with the float64 reference over every length that this release admits,
and the reference with the installed transformers. sweep_judge.py passes judgement.
"""

import copy
import importlib
import inspect
import random
from functools import cache
from types import SimpleNamespace

import transformers
from packaging.version import Version
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from rope_shim.bootstrap import ENGINE
from rope_shim.checking.table import one_rope
from rope_shim.compat.features import rotary_module
from rope_shim.core.errors import describe
from rope_shim.harness import configs, world
from rope_shim.probing.fixtures import ropes
from rope_shim.probing.reference import scaling
from rope_shim.probing.reference.scaling import TRAINED, Spec

DRAWS = 2  # of the shape, for each setting
YARN_SETTINGS = [
    {},
    {"beta_fast": 16, "beta_slow": 2},
    {"truncate": False},
    {"attention_factor": 0.8},
    {"mscale": 1.0, "mscale_all_dim": 0.707},
    {"mscale": 0.707},
    {"mscale_all_dim": 1.0},
    {"attn_factor": 0.9},
    {"extrapolation_factor": 0.5},
    {"attention_factor": 1.2, "mscale": 1.0, "mscale_all_dim": 1.0, "truncate": False},
]
MROPE = {"mrope_section": ...}  # an ellipsis is filled in to suit the shape
INTERLEAVED = {**MROPE, "mrope_interleaved": True}
SETTINGS = {
    "default": [{}, MROPE, INTERLEAVED],
    "linear": [{}],
    "dynamic": [{}, {"alpha": 50.0}, {"max_trained_positions": ...}],
    "ntk": [{}, {"mixed_b": 0.625}],
    "llama3": [{"low_freq_factor": 1.0, "high_freq_factor": high} for high in (4.0, 1.0)],
    "yarn": [
        *YARN_SETTINGS,
        *({**each, **MROPE} for each in YARN_SETTINGS),
        INTERLEAVED,
        {"apply_yarn_scaling": False},
        {"attention_factor": None, "mscale": None},
        {"factor": 1.5},  # less than the ratio of the two lengths
    ],
    "deepseek_yarn": YARN_SETTINGS,
    "longrope": [{}, {"attention_factor": 1.1}, {"factor": 32.0}],
    "proportional": [{}, {"factor": 2.0}],
}
# The first transformers that reads a setting as the reference does.
TRANSFORMERS_SINCE = {"truncate": "4.55", "factor": "4.57", "proportional": "5.5"}


def draw(kind, extra, generator):
    head, share = generator.choice([(32, 1.0), (64, 1.0), (64, 0.5), (128, 0.25)])
    trained, factor = generator.choice([96, 256, 400]), generator.choice([2.0, 4.0, 8.0])
    settings = {"rope_type": kind, "rope_theta": generator.choice([1e4, 1.5e5, 1e6])}
    settings["partial_rotary_factor"] = share
    pairs, length = int(head * share) // 2, trained
    if kind not in ("default", "longrope", "proportional"):
        settings["factor"] = factor
    if kind in ("yarn", "deepseek_yarn", "llama3", "longrope"):
        settings[TRAINED], length = trained, int(trained * factor)
    if kind == "longrope":
        for name, most in (("short_factor", 2), ("long_factor", 30)):
            settings[name] = sorted(generator.uniform(1, most) for _ in range(pairs))
    fitted = {
        "mrope_section": [pairs // 2, pairs // 4, pairs // 4],
        "max_trained_positions": generator.choice([trained // 2, trained * 4]),
    }
    settings.update({name: fitted[name] if each is ... else each for name, each in extra.items()})
    return Spec(head, length, settings, neox=kind == "longrope" or generator.random() < 0.5)


def cases():
    for kind, extras in SETTINGS.items():
        for extra in extras:
            for number in range(DRAWS):
                name = f"{kind} {extra} #{number}"
                yield name, extra, draw(kind, extra, random.Random(name))


@cache
def source_of(function):
    return inspect.getsource(function)


def lacking(spec):
    """A feature that the case needs and this release does not claim to have."""
    module = rotary_module()
    optional = {"alpha", "mrope_interleaved", "max_trained_positions"} & set(spec.settings)
    for name in (spec.kind, *optional):
        if f'"{name}"' not in source_of(module.get_rope):
            return name
    if spec.kind == "longrope" and hasattr(module.Phi3LongRoPEScaledRotaryEmbedding, "forward_hpu"):
        return "LongRoPE on a flat batch"  # Habana's fork has a row for each request
    refusal = "rotary_dim != head_size" in source_of(
        module.Phi3LongRoPEScaledRotaryEmbedding.__init__
    )
    if spec.kind == "longrope" and spec.width < spec.head_size and refusal:
        return "partial LongRoPE"
    adds_axis = "repeat(1, 1, 2)" in source_of(module.DeepseekScalingRotaryEmbedding)
    if spec.kind == "deepseek_yarn" and spec.neox and spec.width < spec.head_size and adds_axis:
        return "partial NeoX on DeepSeek's rope"
    return ""


def admitted_length(spec):
    """The most that this release would serve, asked of its own rule."""
    if spec.kind == "longrope":
        return spec.max_position  # its default may be less, but this much is allowed
    is_short = spec.kind == "dynamic" and not spec.get("alpha")
    if is_short and any(each.id == "rope.dynamic-table" for each in ENGINE.effective()):
        document = {**configs.QWEN3, "max_position_embeddings": spec.max_position}
        return configs.parse({**document, "rope_scaling": dict(spec.settings)}).max_model_len
    module = importlib.import_module("vllm.config")
    rule = getattr(module, "_get_and_verify_max_len", None) or module.model._get_and_verify_max_len
    settings = {**spec.settings, "rope_type": spec.kind.removeprefix("deepseek_")}
    config = transformers.PretrainedConfig()
    vars(config).update(
        max_position_embeddings=spec.max_position, rope_scaling=settings, rope_parameters=settings
    )
    derived = SimpleNamespace(derived_max_model_len_and_key=(spec.max_position, ""))
    given = {"hf_config": config, "model_arch_config": derived, "disable_sliding_window": False}
    return rule(**{name: given.get(name) for name in inspect.signature(rule).parameters})


def against_vllm(spec):
    if feature := lacking(spec):
        return f"absent: {feature}"
    served = admitted_length(spec)
    try:
        with ropes.serving(served):
            rope = ropes.build(spec)
    except Exception as error:
        return f"wrong: {describe(error)}"
    found = one_rope.compare(rope, spec, served, one_rope.sample_positions(spec, served, 8))
    if not found.right:
        return f"wrong: {found.failure or format(found.worst, '.2g')}"
    return f"deliberate: {', '.join(found.differences)}" if found.differences else "right"


def against_transformers(spec, extra, blank):
    kind = spec.kind.removeprefix("deepseek_")
    since = [TRANSFORMERS_SINCE.get(name, "0") for name in (kind, *extra)]
    too_old = Version(transformers.__version__) < max(map(Version, since))
    if too_old or kind not in ROPE_INIT_FUNCTIONS or {"alpha", "max_trained_positions"} & {*extra}:
        return "absent"
    settings = {**spec.settings, "rope_type": kind}
    config = copy.copy(blank)
    vars(config).update(
        settings,
        head_dim=spec.head_size,
        max_position_embeddings=spec.max_position,
        rope_scaling=settings,
        rope_parameters=settings,
    )
    if kind != "longrope" or "factor" in extra:
        vars(config).pop(TRAINED, None)
    if kind == "longrope" and "factor" in extra and Version(transformers.__version__).major < 5:
        return "absent"  # it reads `factor` or the trained length, never both
    for length in (spec.trained, spec.max_position * 2):
        freqs, gain = ROPE_INIT_FUNCTIONS[kind](config, device="cpu", seq_len=length)
        want = scaling.frequencies(spec, length)
        slip = float(((freqs - want).abs() / want.clamp(min=1e-30)).max())
        if not (slip < 1e-4 and abs(gain - scaling.gain(spec)) < 1e-6):
            return f"wrong: frequencies off by {slip:.2g}, magnitude {gain:.4f}"
    return "right"


@world.vllm_context()
def observe():
    blank = transformers.PretrainedConfig(hidden_size=64, num_attention_heads=1)
    return {
        name: {"vllm": against_vllm(spec), "transformers": against_transformers(spec, extra, blank)}
        for name, extra, spec in cases()
    }
