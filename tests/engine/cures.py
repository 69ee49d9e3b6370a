"""For each patch that changes a model's output: how an engine shows it, or why none does."""

from dataclasses import dataclass, field

from tests.engine.builds import Build

CPU, OLD, MIDDLE, OLDEST = Build(), Build("0.18.0"), Build("0.28.0"), Build("0.11.0")
ENGINE_RELEASES = ("0.11.0", "0.18.0", "0.28.0", "0.32.0", "0.36.0")
PLAIN, YARN, OWN = "plain", "yarn", "own scaling"


@dataclass(frozen=True)
class Cure:
    """A variant of the census's config, with more in its scaling and at its top level."""

    build: Build
    architecture: str
    variant: str = PLAIN
    scaling: dict = field(default_factory=dict)
    top: dict = field(default_factory=dict)
    flags: tuple = ()
    variables: dict = field(default_factory=dict)


_TOO_LONG = {
    "flags": ("--max-model-len=4096",),
    "variables": {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"},
}
_SHORT = {"max_position_embeddings": 1024}
_LINEAR = '{"rope_type": "linear", "factor": 2.0}'
_DRAFTING = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 3}')
CURES = {
    "rope.served-length": Cure(MIDDLE, "Qwen3ForCausalLM", top=_SHORT, **_TOO_LONG),
    "rope.yarn-truncate": Cure(OLDEST, "Qwen2ForCausalLM", YARN, {"truncate": False}),
    "rope.yarn-gain": Cure(MIDDLE, "Qwen3ForCausalLM", YARN, {"attention_factor": 1.0}),
    "rope.yarn-deepseek": Cure(CPU, "DeepseekV3ForCausalLM", OWN, {"attention_factor": 1.5}),
    "rope.yarn-gpt-oss": Cure(CPU, "GptOssForCausalLM", OWN, {"attention_factor": 1.0}),
    "rope.longrope-gain": Cure(CPU, "Phi3ForCausalLM", OWN, {"attention_factor": 1.0}),
    "rope.proportional-factor": Cure(CPU, "Gemma4ForCausalLM", PLAIN, {"factor": 4.0}),
    "rope.backend-precision": Cure(Build("0.36.0"), "GPTJForCausalLM"),
    "model.dropped-settings": Cure(OLDEST, "GPTNeoXForCausalLM", OWN),
    "model.rope-interleave": Cure(
        CPU, "DeepseekV3ForCausalLM", OWN, top={"rope_interleave": False}
    ),
    "model.softmax-scale": Cure(CPU, "MiniCPM3ForCausalLM", OWN),
    "rope.backend-batch-leak": Cure(
        CPU,
        "Phi3ForCausalLM",
        OWN,
        flags=("--model-impl=transformers", "--no-enable-chunked-prefill", "--max-model-len=2048"),
    ),
    "config.rope-scaling-flag": Cure(CPU, "Qwen3ForCausalLM", flags=("--rope-scaling", _LINEAR)),
    "config.query-scale": Cure(CPU, "Ministral3ForCausalLM"),
    "mtp.position-zero": Cure(CPU, "Glm4MoeForCausalLM", flags=_DRAFTING),
    "mtp.recycle-glm": Cure(CPU, "Glm4MoeForCausalLM", flags=_DRAFTING),
    "media.glm-video": Cure(OLD, "Glm4vForConditionalGeneration"),
}
_NO_REFERENCE = "Transformers does not have the model, so nothing can judge its log-probs"
_NO_KERNEL = "The model's attention has no kernel on a CPU"
_DRAFT = "`check --engine` has not been run on a draft with this fault"
_OWN_PROMPT = "It takes a kind of prompt that `check --engine` does not send"
REASONS = {
    "mrope.triton-gptj": "A CPU's engine never takes that kernel",
    "mrope.ernie-dispatch": "Its fault is a crash at the first call, which the probe makes",
    "rope.longrope-fixed-table": "It departs from transformers on purpose",
    "rope.yarn-attn-factor": "It departs from transformers on purpose",
    "rope.deepseek-length": "It only lowers the length that is admitted",
    "rope.deepseek-device": "A CPU's platform is named after its device",
    "model.width-twice": "Transformers' Apertus cannot turn part of a head",
    "model.latent-width": _NO_REFERENCE,
    "config.xdrope": "Transformers lays the four axes out otherwise than the model's makers",
    "media.backend-token-types": _OWN_PROMPT,
    "config.lost-sections": "The census compares its attention scores, and no kernel has a part",
    "rope.dynamic-table": "It only lowers the length that is admitted",
    "rope.short-table": "With it off, `rope.served-length` adds the same rows",
    "rope.shared-instance": "It takes two models in one process",
    "rope.bailing-width": _NO_REFERENCE,
    "rope.llama4-vision": "`check --engine` sends pictures to MRoPE models alone",
    "model.indexer-pairing": _NO_KERNEL,
    "model.window-yarn": _NO_KERNEL,
    "model.local-scaling": "Gemma 3n shares its KV cache between layers, and a miniature cannot",
    "config.mistral-magnitude": "Mistral's format has no model in transformers 4",
    **dict.fromkeys(("mrope.stray-tokens", "media.pruned-positions"), _OWN_PROMPT),
    **dict.fromkeys(("media.prompt-embeds", "media.backend-grids"), _OWN_PROMPT),
    **dict.fromkeys(("media.omni-markers", "media.omni-sound"), _OWN_PROMPT),
}


def reason(patch):
    """Why an engine that runs here, and has the fault, does not show it. Else None."""
    releases = patch.requires.get("vllm") if len(patch.requires) == 1 else None
    if not (releases and any(map(releases.contains, ENGINE_RELEASES))):
        return None
    if patch.kind != "fix" or patch.evidence != "library":
        return None
    return REASONS.get(patch.id, _DRAFT * patch.id.startswith("mtp."))


def on_our_kernels(patch_id):
    builds = {"rope.longrope-batch-leak": OLDEST, **{k: each.build for k, each in CURES.items()}}
    release = builds.get(patch_id, CPU).release
    return release and f", in vLLM {release} with attention kernels of our own"
