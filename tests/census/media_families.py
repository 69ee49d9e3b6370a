"""A config, a processor's settings and a prompt format for each MRoPE family."""

from dataclasses import dataclass
from random import Random

from rope_shim.harness.processor_files import FILES, PATCHES, PIXELS
from rope_shim.harness.processors import QWEN2_5_VL
from rope_shim.harness.prompts import Image, Video


@dataclass(frozen=True)
class Audio:
    sound: float  # seconds


@dataclass(frozen=True)
class Film(Video):
    """A video with its own sound."""

    sound: float = 0


def _text(sections, **more):
    sizes = {"hidden_size": 128, "head_dim": 128, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "max_position_embeddings": 8192}
    rope = {"rope_type": "default", "mrope_section": sections}
    return {**sizes, **heads, "rope_scaling": rope, **more}


def _qwen2(architecture, model_type):
    config = {**QWEN2_5_VL["config"], "architectures": [architecture], "model_type": model_type}
    return {**FILES[model_type], "config": {**config, "vision_config": {"depth": 1}}}


def _nested(architecture, model_type, text):
    config = {"architectures": [architecture], "model_type": model_type, "text_config": text}
    return {**FILES[model_type], "config": {**config, "vision_config": {"depth": 1}}}


def _qwen3(architecture, model_type):
    return _nested(architecture, model_type, _text([24, 20, 20]))


def _glm(architecture, model_type):
    return _nested(architecture, model_type, _text([8, 12, 12], partial_rotary_factor=0.5))


def _omni(architecture, model_type, processor, patch_size, **thinker):
    names = {
        "image_token": "<|IMAGE|>",
        "audio_token": "<|AUDIO|>",
        "video_token": "<|VIDEO|>",
        **{f"{a}_{b}_token": f"<|{a}_{b}|>" for a in ("vision", "audio") for b in ("bos", "eos")},
    }
    if model_type == "qwen3_omni_moe":
        names.update({f"{kind}_token": f"<|{kind}_pad|>" for kind in ("image", "audio", "video")})
        names.update({k: v.replace("bos", "start").replace("eos", "end") for k, v in names.items()})
    tokens = {
        **{f"{a}_token_{b}": names[f"{a}_token"] for a in _KINDS for b in ("id", "index")},
        **{f"{a}_start_token_id": names[f"{a}_bos_token"] for a in ("vision", "audio")},
        **{f"{a}_end_token_id": names[f"{a}_eos_token"] for a in ("vision", "audio")},
    }
    thinker = {"text_config": _text([16, 24, 24]), "seconds_per_chunk": 2, **thinker}
    thinker["model_type"] = f"{model_type}_thinker"
    between = "{vision_bos_token}{%s}{vision_eos_token}"
    return {
        "config": {
            "architectures": [architecture],
            "model_type": model_type,
            "thinker_config": thinker,
        },
        "preprocessor": {
            **PATCHES,
            **PIXELS,
            "patch_size": patch_size,
            "image_processor_type": "Qwen2VLImageProcessor",
            "feature_extractor_type": "WhisperFeatureExtractor",
            "feature_size": 128,
            "return_attention_mask": True,
            "processor_class": processor,
        },
        "tokenizer": {"extra_special_tokens": names},
        "tokens": tokens,
        "image": (between % "image_token").format(**names),
        "video": (between % "video_token").format(**names),
        "film": (between % "video_token").format(**names),
        "audio": "{audio_bos_token}{audio_token}{audio_eos_token}".format(**names),
    }


_KINDS = ("image", "audio", "video")
_TAIL = "ForConditionalGeneration"
# These go through vLLM's own input processor.
PROCESSED = {
    each["config"]["architectures"][0]: each
    for each in (
        _qwen2(f"Qwen2VL{_TAIL}", "qwen2_vl"),
        QWEN2_5_VL,
        _qwen3(f"Qwen3VL{_TAIL}", "qwen3_vl"),
        _qwen3(f"Qwen3VLMoe{_TAIL}", "qwen3_vl_moe"),
        _qwen3(f"Qwen3_5{_TAIL}", "qwen3_5"),
        _glm(f"Glm4v{_TAIL}", "glm4v"),
        _glm(f"Glm4vMoe{_TAIL}", "glm4v_moe"),
        _glm(f"GlmOcr{_TAIL}", "glm_ocr"),
        _omni(
            "Qwen2_5OmniModel",
            "qwen2_5_omni",
            "Qwen2_5OmniProcessor",
            14,
            position_id_per_seconds=25,
            vision_config={"tokens_per_second": 25},
        ),
        _omni(
            f"Qwen3OmniMoe{_TAIL}",
            "qwen3_omni_moe",
            "Qwen3OmniMoeProcessor",
            16,
            position_id_per_seconds=13,
            vision_config={"tokens_per_second": 2},
        ),
    )
}
# Newer releases register only the part of an Omni model that they serve.
ALIASES = {
    "Qwen2_5OmniModel": f"Qwen2_5OmniThinker{_TAIL}",
    f"Qwen3OmniMoe{_TAIL}": f"Qwen3OmniMoeThinker{_TAIL}",
}
# Their processors are remote code, so their builders are given prompts laid out like this family's.
BUILDER_ONLY = {
    f"PaddleOCRVL{_TAIL}": "paddleocr_vl",
    f"Ernie4_5_VLMoe{_TAIL}": "qwen2_vl",
    f"Keye{_TAIL}": "qwen2_vl",
    f"KeyeVL1_5{_TAIL}": "qwen2_vl",
}


def prompts(kinds):
    """By name. The last few are seeded mixtures, in any order and with no text between."""
    found = {
        "text": [9],
        "wide image": [3, Image(2, 7), 4],
        "tall image": [3, Image(7, 2), 4],
        "first, adjacent and last": [Image(2, 3), Image(3, 2), 1, Image(2, 2)],
        "video at 2 fps": [2, Video(3, 2, 3), 5],
        "slow video": [2, Video(4, 3, 2, seconds=4.0), 5],
        "fast video": [2, Video(6, 2, 2, seconds=0.25), 5],
        "audio": [2, Audio(1.0), 1, Image(2, 2), 3],
        "audio in video": [2, Film(5, 2, 2, sound=5.0), 4],
    }
    for seed in range(3):
        luck = Random(seed)
        sides = [luck.randint(2, 5) for _ in range(8)]
        parts = [Image(*sides[:2]), Video(2, *sides[2:4]), Video(3, *sides[4:6]), Image(*sides[6:])]
        parts.pop(2 if seed else 0)  # GLM takes one video in a prompt
        found[f"mixture {seed}"] = luck.sample([*parts, 1, 3], 5)
    return {
        name: parts
        for name, parts in found.items()
        if all(type(part).__name__.lower() in (*kinds, "int") for part in parts)
    }
