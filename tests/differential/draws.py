"""Seeded configs, overrides and flags, as people write them.

Each draw starts from what is meant and then spells it, so what is right is known without reading
a config. Nothing here comes from rope_shim.
"""

import copy
import random
from dataclasses import dataclass, field

LENGTH, TRAINED = "max_position_embeddings", "original_max_position_embeddings"
THETA, SHARE = "rope_theta", "partial_rotary_factor"
OLD, NEW = "rope_scaling", "rope_parameters"
HEAD, LOCAL_THETA = 64, 20000.0
SIZES = {
    **{"hidden_size": HEAD, "intermediate_size": 32, "vocab_size": 64, "num_hidden_layers": 2},
    **{"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": HEAD, "pad_token_id": 0},
}
LATENT = {"qk_rope_head_dim": HEAD, "qk_nope_head_dim": 128, "v_head_dim": 128}
LATENT |= {"q_lora_rank": 32, "kv_lora_rank": 32}
DENSE = {
    "first_k_dense_replace": 1,
    "n_routed_experts": 2,
    "num_experts_per_tok": 1,
    "n_group": 1,
    "topk_group": 1,
    "moe_intermediate_size": 32,
    "num_nextn_predict_layers": 1,
}
ALTERNATING = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
USUAL = ("default", "linear", "yarn", "llama3", "dynamic")


@dataclass(frozen=True)
class Family:
    architecture: str
    model_type: str
    keys: dict = field(default_factory=dict)
    kinds: tuple = USUAL
    own: dict = field(default_factory=dict)  # rope settings that outlast any scaling
    class_theta: float = 10000.0  # what transformers 4 fills in
    names: tuple = (THETA, SHARE)  # beside `rope_scaling`
    around: dict | None = None  # the config that holds this one as its `text_config`
    neox: bool = True
    local: str = ""  # what its first layer has, if not the same rope: "own theta" or "unscaled"
    has_draft: bool = False


def _around(architecture, model_type, **more):
    return {"architectures": [architecture], "model_type": model_type, **more}


FAMILIES = {
    "qwen3": Family("Qwen3ForCausalLM", "qwen3"),
    "llama": Family("LlamaForCausalLM", "llama"),
    "mixtral": Family("MixtralForCausalLM", "mixtral", {"num_local_experts": 2}, class_theta=1e6),
    "neox": Family(
        "GPTNeoXForCausalLM",
        "gpt_neox",
        kinds=("default", "linear", "yarn"),
        own={SHARE: 0.25},
        names=("rotary_emb_base", "rotary_pct"),
    ),
    "glm": Family("Glm4MoeForCausalLM", "glm4_moe", DENSE, own={SHARE: 0.5}, has_draft=True),
    "deepseek": Family(
        "DeepseekV3ForCausalLM",
        "deepseek_v3",
        {**LATENT, **DENSE},
        ("default", "yarn"),
        neox=False,
        has_draft=True,
    ),
    "gemma3": Family(
        "Gemma3ForCausalLM",
        "gemma3_text",
        {**ALTERNATING, "query_pre_attn_scalar": HEAD},
        ("default", "linear", "yarn"),
        class_theta=1e6,
        local="own theta",
    ),
    "qwen3-vl": Family(
        "Qwen3ForCausalLM",
        "qwen3_vl_text",
        kinds=("default", "yarn"),
        own={"mrope_section": [12, 10, 10], "mrope_interleaved": True},
        class_theta=5e6,
        around=_around("Qwen3VLForConditionalGeneration", "qwen3_vl", vision_config={"depth": 1}),
    ),
    "llava": Family(
        "Qwen3ForCausalLM",
        "qwen3",
        around=_around(
            "LlavaForConditionalGeneration",
            "llava",
            vision_config={"model_type": "clip_vision_model", "num_hidden_layers": 2},
        ),
    ),
    "plugin": Family("PluginForCausalLM", "qwen3", local="unscaled"),
}


@dataclass
class Draw:
    number: int
    family: str
    saved: str
    document: dict
    meant: dict | None  # the rope's settings, or None if the override means nothing
    configured: int  # the length in the config, once it is overridden
    overrides: dict | None = None
    edits: list = field(default_factory=list)  # what a function does, in place of `overrides`
    how: str = "no override"
    implied: int = 0  # the length that new YaRN asks for, where none is stated
    max_model_len: int | None = None
    with_draft: bool = False
    # Beside transformers 5, which reads this file's two thetas otherwise than the 4 that saved it.
    meant_beside_5: dict | None = None


def draw(number):
    luck = random.Random(number)
    name = luck.choice(list(FAMILIES))
    family, length = FAMILIES[name], luck.choice([1024, 2048, 8192])
    own = {THETA: luck.choice([family.class_theta, 1e4, 75e3, 2e6]), **family.own}
    scaling = _scaling(luck, family, length, in_file=True) if luck.random() < 0.5 else {}
    text = {**SIZES, **family.keys, LENGTH: length, "model_type": family.model_type}
    text["architectures"] = [family.architecture]
    saved = luck.choice(list(SAVED))
    spelled, outer = SAVED[saved](family, own, scaling)
    text.update(spelled, **({LENGTH: float(length)} if saved == "by LlamaFactory" else {}))
    document = {**family.around, "text_config": text} if family.around else text
    result = Draw(number, name, saved, {**document, **outer}, {**own, **scaling}, length)
    if saved == "by 4, with a new theta":
        result.meant_beside_5 = None if text[OLD] else {**result.meant, THETA: 3e4}
    elif luck.random() < 0.8:
        luck.choice(OVERRIDES)(luck, family, result)
    if luck.random() < 0.3:
        result.max_model_len = luck.choice([256, 512])
    result.with_draft = family.has_draft and luck.random() < 0.4
    return result


def _scaling(luck, family, length, in_file):
    kind, factor = luck.choice(family.kinds[1:]), luck.choice([2.0, 4.0])
    scaling = {"rope_type": kind, "factor": factor}
    if kind in ("yarn", "llama3"):
        scaling[TRAINED] = int(length // factor) if in_file else luck.choice([length, length // 4])
    if kind == "llama3":
        scaling.update(low_freq_factor=1.0, high_freq_factor=4.0)
    if kind == "yarn":
        pair = {"mscale": 1.0, "mscale_all_dim": 1.0}
        more = [{}, pair, {"beta_fast": 16.0}, {"attention_factor": 1.25}, {"truncate": False}]
        scaling.update(luck.choice(more))
    return scaling


def _as_5(family, own, scaling):
    rope = {"rope_type": "default", **own, **scaling}
    if family.local == "own theta":
        local = {"rope_type": "default", THETA: LOCAL_THETA}
        rope = {"full_attention": rope, "sliding_attention": local}
    return {NEW: rope}, {"transformers_version": "5.1.0"}


def _as_4(family, own, scaling, type_keys=("rope_type",)):
    beside = {name: own[key] for name, key in zip(family.names, (THETA, SHARE)) if key in own}
    inner = {key: each for key, each in {**own, **scaling}.items() if key not in (THETA, SHARE)}
    kind = inner.pop("rope_type", "default")
    inner = {**inner, **dict.fromkeys(type_keys, kind)} if inner else None
    if family.local == "own theta":
        beside["rope_local_base_freq"] = LOCAL_THETA
    return {**beside, OLD: inner}, {"transformers_version": "4.51.0"}


def _in_both(family, own, scaling):
    return {**_as_5(family, own, scaling)[0], **_as_4(family, own, scaling)[0]}, {}


def _by_shim(family, own, scaling):
    """As a trainer saved it from vLLM's config beside rope-shim 0.2.0."""
    text, _ = _as_4(family, own, scaling, ("rope_type", "type"))
    outer = {"_rope_shim_acts": {"config.spelling": True}, "transformers_version": "4.57.6"}
    return {**({} if family.local else _as_5(family, own, scaling)[0]), **text}, outer


def _filled_by_4(family, own, scaling):
    """Transformers 4 loaded it and saved it again, with its class's theta beside the real one."""
    filler = {family.names[0]: family.class_theta, OLD: None}
    return {**_as_5(family, own, scaling)[0], **filler}, {"transformers_version": "4.57.6"}


def _changed_by_4(family, own, scaling):
    own.update({THETA: 4e6})
    scaling.clear()
    stale, _ = _as_5(family, {**own, THETA: 3e4}, {})
    return {**stale, **_as_4(family, own, {})[0]}, {"transformers_version": "4.57.6"}


def _scaled_by_hand(family, own, scaling):
    plain, outer = _as_5(family, own, {})
    return {**plain, **({OLD: _as_4(family, own, scaling)[0][OLD]} if scaling else {})}, outer


SAVED = {
    "by 5": _as_5,
    "by 4": _as_4,
    "by 4, with `type`": lambda *given: _as_4(*given, ("type",)),
    "by 4, with both type keys": lambda *given: _as_4(*given, ("type", "rope_type")),
    "by LlamaFactory": _as_4,
    "in both spellings": _in_both,
    "beside 0.2.0": _by_shim,
    "by 5 and again by 4": _filled_by_4,
    "by 4, with a new theta": _changed_by_4,
    "by 5, with rope_scaling added": _scaled_by_hand,
}


def _own(settings):
    return {k: v for k, v in settings.items() if k in (THETA, SHARE) or k.startswith("mrope")}


def _give(luck, family, result, how, keys):
    """As a dict or a function, and at either level. Returns whether vLLM merges it."""
    nested, as_function = bool(family.around) and luck.random() < 0.6, luck.random() < 0.3
    result.how = f"{how}, {'nested' if nested else 'flat'} {'function' if as_function else 'dict'}"
    if as_function:
        result.edits = [("nested", nested), *(("set", *each) for each in keys.items())]
        result.edits += [("copy",)] * (luck.random() < 0.2)
    else:
        result.overrides = {"text_config": keys} if nested else keys
        result.overrides.update({"vocab_size": 32} if luck.random() < 0.2 else {})
    return nested and not as_function


def _note_yarn(result, before):
    is_new = result.meant.get("rope_type") == "yarn" and _less_own(result.meant) != _less_own(
        before
    )
    result.implied = int(result.meant[TRAINED] * result.meant["factor"]) if is_new else 0


def _less_own(settings):
    return {key: each for key, each in settings.items() if key not in _own(settings)}


def _new_scaling(luck, family, result):
    before, scaling = result.meant, _scaling(luck, family, result.configured, in_file=False)
    given = copy.deepcopy(scaling)
    if luck.random() < 0.5:
        given.update(_own(before))
    if scaling["rope_type"] == "yarn" and luck.random() < 0.3:
        del given[TRAINED], scaling[TRAINED]
    if luck.random() < 0.2:
        given["type"] = given.pop("rope_type")
    keys = {luck.choice([OLD, NEW]): given}
    stated = luck.choice([None, None, result.configured * 2])
    keys.update({LENGTH: stated} if stated and TRAINED in given else {})
    merges = _give(luck, family, result, "new scaling", keys)
    result.meant = {**(before if merges else _own(before)), **scaling}
    if scaling["rope_type"] == "yarn":
        result.meant.setdefault(TRAINED, result.configured)
    if LENGTH in keys:
        result.configured = stated
    else:
        _note_yarn(result, before)


def _new_theta(luck, family, result):
    result.meant = {**result.meant, THETA: 8e5}
    forms = [{family.names[0]: 8e5}, {NEW: {THETA: 8e5}}]
    forms += [{NEW: {"rope_type": "default", **result.meant}}]
    _give(luck, family, result, "new theta", luck.choice(forms))


def _new_factor(luck, family, result):
    before = result.meant
    _give(luck, family, result, "a factor alone", {luck.choice([OLD, NEW]): {"factor": 8.0}})
    result.meant = {**before, "factor": 8.0} if "factor" in before else None
    if result.meant:
        _note_yarn(result, before)


def _no_scaling(luck, family, result):
    plain = luck.choice([None, {"rope_type": "default"}, {"rope_type": "default", "factor": 1.0}])
    if plain is None and "factor" not in result.meant:
        return
    _give(luck, family, result, "no scaling", {luck.choice([OLD, NEW]) if plain else OLD: plain})
    result.meant = _own(result.meant)


def _edit_in_place(luck, family, result):
    if "factor" not in (before := result.meant):
        return
    optional = [key for key in ("beta_fast", "attention_factor", "truncate") if key in before]
    if optional:
        result.meant = {key: each for key, each in before.items() if key not in optional}
        edit, result.how = ("pop", optional[0]), "a function that removes a key"
    else:
        result.meant = {**before, "factor": 8.0}
        edit, result.how = ("put", "factor", 8.0), "a function that changes a key"
    result.edits = [("nested", bool(family.around)), edit]
    _note_yarn(result, before)


def _something_else(luck, family, result):
    key, value = luck.choice([("rms_norm_eps", 1e-5), (LENGTH, result.configured // 2)])
    if key == LENGTH and family.around:
        return
    result.how = "nothing of the rope's"
    if luck.random() < 0.5:
        result.overrides = {key: value}
    else:
        result.edits = [("nested", False), ("set", key, value)]
    result.configured = value if key == LENGTH else result.configured


OVERRIDES = [*[_new_scaling] * 5, _new_theta, _new_factor, _no_scaling, _edit_in_place]
OVERRIDES += [_something_else]
