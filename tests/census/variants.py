"""The configs that the census tries for one architecture. Runs beside the newest transformers."""

import copy
import json
import re
from dataclasses import dataclass

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from rope_shim.checking.read import rope_settings, spellings
from rope_shim.checking.scores import shrinking
from tests.census import published

CONTEXT, TRAINED = 4096, 1024
THETA = 345678.0  # no class's default, so that a dropped one shows
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": TRAINED}
KEPT = ("rope_theta", "partial_rotary_factor", "mrope_section", "mrope_interleaved")


@dataclass(frozen=True)
class Form:
    """One way to ask for a variant."""

    name: str
    document: dict
    overrides: dict | None = None


def is_rotary(architecture):
    model_class = getattr(transformers, architecture, None)
    if model_class is None:
        return False
    parsed = model_class.config_class()
    text = getattr(parsed, "thinker_config", parsed).get_text_config()
    if architecture.endswith("ThinkerForConditionalGeneration"):  # only ever saved inside an Omni
        return False
    return hasattr(text, "rope_parameters") or hasattr(text, "rotary_dim")


def variants(architecture, *, shrunk=True):
    """By name: the config as transformers 5 saves it, and its forms."""
    saved = getattr(transformers, architecture).config_class().to_json_string(use_diff=True)
    document = shrinking.with_shallow_towers({**json.loads(saved), "architectures": [architecture]})
    for key, value in published.OUTER_KEYS.get(document["model_type"], {}).items():
        document[key] = (
            {**document[key], **value} if isinstance(document.get(key), dict) and value else value
        )
    if document["model_type"] == "qwen3_omni_moe":
        document["thinker_config"]["vision_config"].update(
            image_size=768, apply_vit_abs_pos_embed=True
        )
    text = spellings.text_config(document)
    family = text.get("model_type", "").removesuffix("_text")
    text = {**text, **shrinking.few_layers(text), **published.KEYS.get(family, {})}
    if spellings.text_key(document) and (inner := MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(family)):
        text.update({"architectures": [inner]} if family == text["model_type"] else {})
    document = spellings.with_text(document, text)
    if shrunk:
        document = shrinking.shrink(document, shrinking.changes_for(text))
        text.update(shrinking.changes_for(text))
    text.update({key: CONTEXT for key in ("max_position_embeddings", "n_positions") if key in text})
    text.update({key: TRAINED for key in ("original_max_position_embeddings",) if key in text})
    for key in ("rope_theta", "rope_scaling"):
        text.pop(key, None)
    if "rope_parameters" not in text:
        return {"plain": [Form("as saved", spellings.with_text(document, text))]}

    own = _scaling_of(text, family)
    plain = _made_plain(text, family if document.get("vision_config") or "omni" in family else "")
    texts = {"plain": plain, "yarn": _scaled(plain, YARN)}
    if own:
        texts["own scaling"] = _scaled(plain, own)
    if not spellings.text_key(document):  # a wrapper's language model has its own architecture
        texts.update(_other_settings(plain))
    found = {}
    for name, each in texts.items():
        found[name] = _spellings(document, each)
        if scaling := {"yarn": YARN, "own scaling": own}.get(name):
            new, *_, old = _spellings(document, plain) * 2
            found[name] += [
                Form("rope_parameters override", old.document, {"rope_parameters": scaling}),
                Form("rope_scaling override", new.document, {"rope_scaling": scaling}),
            ]
    return found


def _ropes(text):
    """Each rope's settings, to be changed in place."""
    settings = text["rope_parameters"]
    return [each for each in settings.values() if isinstance(each, dict)] or [settings]


def _global_rope(text):
    settings = text["rope_parameters"]
    return settings.get("full_attention") or settings.get("hybrid") or _ropes(text)[-1]


def _made_plain(text, family):
    text = copy.deepcopy(text)
    for rope in _ropes(text):
        if rope.get("rope_type") != "proportional" and "llama_4_scaling_beta" not in rope:
            kept = {key: rope[key] for key in KEPT if key in rope}
            rope.clear()
            rope.update(kept, rope_type="default")
        elif "llama_4_scaling_beta" in rope:  # Ministral 3 cannot do without its YaRN
            rope.pop("max_position_embeddings", None)
            rope.update(YARN)
        # Models with one theta for every layer type keep one.
        rope["rope_theta"] = THETA + (rope.get("rope_theta") or 0) / 8
        if family in published.SECTIONS:
            rope["mrope_section"] = published.SECTIONS[family]
            rope.update({"mrope_interleaved": True} if family.startswith("qwen3") else {})
    if text.get("layer_rope_theta"):
        text["layer_rope_theta"] = [each and THETA + each / 8 for each in text["layer_rope_theta"]]
    return text


def _scaling_of(text, family):
    rope = _global_rope(text)
    own = {key: each for key, each in rope.items() if key not in KEPT and key != "type"}
    if own.get("rope_type", "default") in ("default", "proportional"):
        own = dict(published.OWN_SCALING.get(family, {}))
    if "original_max_position_embeddings" in own:
        own["original_max_position_embeddings"] = TRAINED
        own.update({"factor": CONTEXT / TRAINED} if own["rope_type"] == "yarn" else {})
    own.pop("max_position_embeddings", None)
    if own.get("rope_type") == "longrope":
        pairs = range(rope_settings.read_shape(text, "", rope)[1] // 2)
        own.update(short_factor=[1 + n / 50 for n in pairs], long_factor=[1.5 + n for n in pairs])
    return own


def _scaled(text, scaling):
    text = copy.deepcopy(text)
    rope = _global_rope(text)
    kept = {key: rope[key] for key in (*KEPT, "llama_4_scaling_beta") if key in rope}
    rope.clear()
    rope.update(kept, **scaling)
    return text


def _other_settings(plain):
    """Another width, and each flag that bears on the rope flipped."""
    if "partial_rotary_factor" in _global_rope(plain) and "mrope_section" not in _global_rope(
        plain
    ):
        narrow = copy.deepcopy(plain)
        share = 0.25 if _global_rope(plain)["partial_rotary_factor"] != 0.25 else 0.5
        for holder in (_global_rope(narrow), narrow):
            holder.update(
                {"partial_rotary_factor": share} if "partial_rotary_factor" in holder else {}
            )
        yield "width", narrow
    for key, value in plain.items():  # transformers does not read the indexer's flag
        if (
            isinstance(value, bool)
            and key != "indexer_rope_interleave"
            and re.search(r"(?<![a-z])rope|rotary|temperature_tuning", key)
        ):
            yield f"{key}={not value}".lower(), {**plain, key: not value}


def _spellings(document, text):
    """Transformers 5's, then 4's if that can say the same."""
    forms = [Form("spelling 5", spellings.with_text(document, text))]
    kind, rope = text.get("model_type", ""), dict(_global_rope(text))
    old = {key: each for key, each in text.items() if key != "rope_parameters"}
    if spellings.is_per_layer(text):
        if kind.startswith("gemma3"):
            old["rope_local_base_freq"] = text["rope_parameters"]["sliding_attention"]["rope_theta"]
        elif kind != "olmo3":
            return forms
    names = ("rotary_emb_base", "rotary_pct") if kind == "gpt_neox" else KEPT[:2]
    old.update({name: rope.pop(key) for name, key in zip(names, KEPT) if key in rope})
    rope["type"] = rope.pop("rope_type")
    if rope["type"] == "llama3":
        rope["rope_type"] = rope.pop("type")
    if kind == "phi3" and rope["type"] == "longrope":
        del rope["original_max_position_embeddings"]
    old["rope_scaling"] = None if rope == {"type": "default"} else rope
    whole = spellings.with_text(document, old)
    if document["model_type"] in ("qwen2_vl", "qwen2_5_vl"):  # published with no text_config
        whole = {**old, **{key: each for key, each in whole.items() if key != "text_config"}}
    return [*forms, Form("spelling 4", whole)]
