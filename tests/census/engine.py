"""The engine census: `check --engine` on one architecture for each kind of rope and attention."""

import tempfile
from pathlib import Path

from rope_shim.checking.logprobs.merging import anonymous
from tests.census import run
from tests.engine.builds import Build

TOKENS = 1536  # the variants were trained on 1,024
PLAIN, YARN, OWN = "plain", "yarn", "own scaling"
_TEXT, _VISION = "ForCausalLM", "ForConditionalGeneration"
# By architecture: the variant of its config, and what it stands for.
KINDS = {
    f"Llama{_TEXT}": (OWN, "Llama 3's scaling"),
    f"Qwen2{_TEXT}": (YARN, "YaRN"),
    f"Qwen3{_TEXT}": (PLAIN, "norms before the rope"),
    f"Mixtral{_TEXT}": (PLAIN, "experts"),
    f"Gemma2{_TEXT}": (PLAIN, "a sliding window"),
    f"Gemma3{_TEXT}": (OWN, "two ropes, one of them linear"),
    f"Gemma4{_TEXT}": (PLAIN, "proportional rope, two sizes of head"),
    f"Olmo3{_TEXT}": (YARN, "YaRN on global layers alone"),
    f"Phi3{_TEXT}": (OWN, "LongRoPE, at its default length"),
    f"Phi{_TEXT}": (PLAIN, "a partial width, in heads of 64"),
    f"GptOss{_TEXT}": (OWN, "sinks, and YaRN that is not truncated"),
    f"DeepseekV3{_TEXT}": (OWN, "latent attention with YaRN"),
    f"Glm4MoeLite{_TEXT}": (PLAIN, "latent attention with a plain rope"),
    f"DeepseekV32{_TEXT}": (OWN, "a sparse indexer"),
    f"MiniCPM3{_TEXT}": (PLAIN, "latents that are expanded"),
    f"Glm4{_TEXT}": (PLAIN, "neighbours paired, in half a head"),
    f"Glm4Moe{_TEXT}": (PLAIN, "halves paired, in half a head"),
    f"GPTNeoX{_TEXT}": (OWN, "linear scaling, a quarter of a head of 96"),
    f"GPTJ{_TEXT}": (PLAIN, "GPT-J's own"),
    f"Falcon{_TEXT}": (OWN, "dynamic NTK, one key head"),
    f"HunYuanDenseV1{_TEXT}": (OWN, "NTK by alpha, norms after the rope"),
    f"Cohere2{_TEXT}": (PLAIN, "global layers with no rope"),
    f"Exaone4{_TEXT}": (OWN, "global layers with no rope, and norms after attention"),
    f"Llama4{_TEXT}": (OWN, "chunked attention"),
    f"Ministral3{_TEXT}": (PLAIN, "queries scaled by position"),
    f"Ernie4_5{_TEXT}": (PLAIN, "a pairing that is changed after the rope is built"),
    f"Granite{_TEXT}": (PLAIN, "a softmax scale of its own"),
    f"SmolLM3{_TEXT}": (YARN, "the Transformers back end"),
    f"Qwen3Next{_TEXT}": (PLAIN, "linear attention between"),
    f"Qwen2VL{_VISION}": (PLAIN, "MRoPE"),
    f"Qwen2_5_VL{_VISION}": (YARN, "MRoPE with YaRN, and video in seconds"),
    f"Qwen3VL{_VISION}": (PLAIN, "interleaved MRoPE"),
    f"Qwen3_5{_VISION}": (PLAIN, "partial MRoPE"),
    f"Glm4v{_VISION}": (PLAIN, "MRoPE that pairs neighbours"),
}


ENGINES = [Build(), Build(eager=False), Build("0.18.0"), Build("0.28.0"), Build("0.36.0")]


def write_configs(folder, configs):
    """The file of each pair of an architecture and a variant."""
    files = {each: str(Path(folder, f"{'='.join(each)}.json")) for each in configs}
    run.script(run.oracle(), "tests.census.write_configs", *files.values())
    return files


def observe(engine, architectures=None):
    """By side, architecture and variant: the verdict, its cause and a sentence."""
    with tempfile.TemporaryDirectory() as folder:
        files = write_configs(folder, [(name, KINDS[name][0]) for name in architectures or KINDS])
        words = {
            name: [file, "--dtype=bfloat16", *engine.flags] for (name, _), file in files.items()
        }
        found = engine.run(
            {name: {"words": each, "tokens": TOKENS} for name, each in words.items()}
        )
    return {
        side: {
            name: {KINDS[name][0]: _outcome(each.get(side, each["patched"]))}
            for name, each in found.items()
        }
        for side in run.SIDES
    }


def _outcome(side):
    """Of its first step that has the whole run's verdict."""
    step = anonymous(next(s for s in side["steps"] if s["verdict"] == side["verdict"]), "")
    if step["verdict"] == "wrong":
        said = step["reason"] or f"off by {step['error']:.2g} from {step['first_wrong']}"
        return ["wrong", "engine", f"{step['step']}: {said}"]
    return ["right"] if step["verdict"] == "right" else ["not compared", "", step["reason"]]
