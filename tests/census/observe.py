"""Run beside a vLLM release: OUTPUT [FOLDER SUBJECT...].

Compares each form of each variant or, given no folder, lists the subjects.
"""

import gc
import importlib
import json
import pickle
import shutil
import sys
import tempfile
import traceback
from functools import partial
from pathlib import Path

from rope_shim.checking import report
from rope_shim.checking.blame import RopeFailure, blamed
from rope_shim.checking.culprits import with_acts
from rope_shim.checking.draft import logits
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.checking.result import CRASH, LENGTH, NotCompared
from rope_shim.checking.scores import diagnosis
from rope_shim.checking.scores.comparison import ModelComparison
from rope_shim.checking.scores.in_vllm import VllmModel, read_weights
from rope_shim.checking.towers import comparison as towers
from rope_shim.compat import features
from rope_shim.core import manifest
from rope_shim.harness import configs, vendors, world
from tests.census import subjects
from tests.census.models import MODELS

PATCHES = manifest.builtin()
WITH_MTP = (
    "Deepseek",
    "Ernie4_5_Moe",
    "Exaone4_5",
    "Glm",
    "HYV3",
    "Qwen3Next",
    "Qwen3_5",
    "Step3p",
)


def of_this_release():
    from vllm.model_executor.models import registry

    def listed(*tables):
        return sorted({name for table in tables for name in getattr(registry, table, ())})

    names = listed(
        "_TEXT_GENERATION_MODELS", "_MULTIMODAL_MODELS", "_TRANSFORMERS_SUPPORTED_MODELS"
    )
    names = [name for name in names if "For" in name or "LMHead" in name]
    heads = ("CROSS_ENCODER", "SEQUENCE_CLASSIFICATION", "TOKEN_CLASSIFICATION", "EMBEDDING")
    encoders = [
        name for name in listed(*(f"_{each}_MODELS" for each in heads)) if name not in names
    ]
    known = registry.ModelRegistry.get_supported_archs()
    by_kind = {
        subjects.SCORES: names,
        subjects.ENCODER: encoders,
        subjects.TOWER: [name for name in names if name.endswith("ConditionalGeneration")],
        subjects.DRAFT: [name for name in names if name.startswith(WITH_MTP)],
        subjects.MODEL: [n for n, m in MODELS.items() if m.config["architectures"][0] in known],
    }
    return [subjects.named(kind, name) for kind, each in by_kind.items() for name in each]


def faults_in(model, weights, readings, positions):
    if isinstance(readings, towers.Expected):
        return towers.judge(model, readings)
    model.build()
    model.load(weights)
    control = partial(model.run, control=True)
    return diagnosis.judge(model.run(), control, readings, positions).faults


def verdict(faults):
    return ["wrong", faults[0].cause, faults[0].detail] if faults else ["right"]


def outcome(vllm_config, folder, weights, positions, form, readings, earlier):
    import vllm.config

    _, document, overrides = form
    options = {"hf_overrides": overrides} if overrides else {}
    try:
        if isinstance(readings, logits.Expected):
            return verdict(logits.judge(document, options, readings))
        with blamed("read the config"):
            options.update({"max_model_len": positions[-1] + 1} if positions[-1] else {})
            if folder.name.startswith(subjects.ENCODER):
                is_new = features.model_config_takes_runner(vllm.config.ModelConfig)
                options.update({"runner": "pooling"} if is_new else {})
            model_config = configs.parse_in(folder, document, **options)
        # Two forms that vLLM parses alike give the same model.
        parsed = repr([vars(model_config.hf_config), vars(model_config.hf_text_config)])
        if parsed not in earlier:
            model = VllmModel(vllm_config, model_config, positions)
            earlier[parsed] = verdict(faults_in(model, weights, readings, positions))
        return earlier[parsed]
    except (RopeFailure, NotCompared) as error:
        traceback.print_exc()
        if isinstance(error, NotCompared):
            return ["not compared", "", str(error)]
        return ["wrong", LENGTH if error.out_of_range else CRASH, str(error)]


def by_check(vllm_config, folder, document):
    """For a model whose code is remote, so that the oracle has none."""
    (folder / "config.json").write_text(json.dumps(document))
    try:
        miniature = report.miniature_of(ServeLine(str(folder), {}), folder, vllm_config)
        found = ModelComparison(miniature).run()
    except BadInput as error:
        return ["not compared", "", str(error)]
    if found.verdict == "unchecked":
        return ["not compared", "", found.unchecked[0]]
    return verdict(found.faults)


def observe(vllm_config, source, folder):
    found = pickle.loads((source / "answers.pickle").read_bytes())
    if not isinstance(found, dict):
        return found and {"plain": ["not compared", "", found]}
    weights, outcomes = None, {}
    if (source / "model.safetensors").exists():
        weights = read_weights(Path(shutil.copy(source / "model.safetensors", folder)).parent)
    for variant, (forms, readings, positions) in found.items():
        earlier = {}
        for form in forms:
            look = partial(
                outcome, vllm_config, folder, weights, positions, form, readings, earlier
            )
            seen, acted = with_acts(
                look if readings else partial(by_check, vllm_config, folder, form[1])
            )
            if seen == ["right"] and folder.name.startswith(subjects.MODEL):
                seen = [*seen, "", " ".join(each for each in acted if PATCHES[each].kind == "fix")]
            outcomes[f"{variant}, {form[0]}"] = seen
        if len(outcomes) > 2 and all(each[0] == "not compared" for each in outcomes.values()):
            break
    return outcomes


def main(output, home, *names):
    gc.set_threshold(100_000)
    seen = {}
    importlib.import_module("vllm.platforms")
    vendors.register_ropes()
    with tempfile.TemporaryDirectory() as scratch, world.alone_on_cpu() as config:
        for name in names:
            print(name, file=sys.stderr, flush=True)
            world.prepare(config)  # a hybrid model leaves its block size there
            (folder := Path(scratch, name.replace(" ", "-"))).mkdir()
            if outcomes := observe(config, Path(home, name), folder):
                seen[name] = outcomes
            shutil.rmtree(folder)
    Path(output).write_text(json.dumps(seen))


if __name__ == "__main__":
    if sys.argv[2:]:
        main(*sys.argv[1:])
    else:
        Path(sys.argv[1]).write_text(json.dumps(of_this_release()))
