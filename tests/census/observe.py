"""Run beside a vLLM release: OUTPUT [FOLDER ARCHITECTURE...].

Compares each form of each variant or, given no folder, lists the architectures.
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

from rope_shim.checking.blame import RopeFailure, blamed
from rope_shim.checking.result import CRASH, LENGTH, NotCompared
from rope_shim.checking.scores import diagnosis
from rope_shim.checking.scores.in_vllm import VllmModel, read_weights
from rope_shim.harness import configs, vendors, world


def architectures():
    """Those that generate text."""
    from vllm.model_executor.models import registry

    tables = ("_TEXT_GENERATION_MODELS", "_MULTIMODAL_MODELS", "_TRANSFORMERS_SUPPORTED_MODELS")
    names = {name for table in tables for name in getattr(registry, table, ())}
    return sorted(name for name in names if "For" in name or "LMHead" in name)


def outcome(vllm_config, folder, weights, positions, form, readings, earlier):
    _, document, overrides = form
    try:
        with blamed("read the config"):
            options = {"hf_overrides": overrides} if overrides else {}
            model_config = configs.parse_in(
                folder, document, max_model_len=positions[-1] + 1, **options
            )
        # Two forms that vLLM parses alike give the same model.
        parsed = repr([vars(model_config.hf_config), vars(model_config.hf_text_config)])
        if parsed not in earlier:
            model = VllmModel(vllm_config, model_config, positions)
            model.build()
            model.load(weights)
            control = partial(model.run, control=True)
            faults = diagnosis.judge(model.run(), control, readings, positions).faults
            earlier[parsed] = ["wrong", faults[0].cause, faults[0].detail] if faults else ["right"]
        return earlier[parsed]
    except (RopeFailure, NotCompared) as error:
        traceback.print_exc()
        if isinstance(error, NotCompared):
            return ["not compared", "", str(error)]
        return ["wrong", LENGTH if error.out_of_range else CRASH, str(error)]


def observe(vllm_config, source, folder):
    positions, found = pickle.loads((source / "answers.pickle").read_bytes())
    if not isinstance(found, dict):
        return found and {"plain": ["not compared", "", found]}
    shutil.copy(source / "model.safetensors", folder)
    weights, outcomes = read_weights(source), {}
    for variant, (forms, readings) in found.items():
        earlier = {}
        for form in forms:
            seen = outcome(vllm_config, folder, weights, positions, form, readings, earlier)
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
            (folder := Path(scratch, name)).mkdir()
            if outcomes := observe(config, Path(home, name), folder):
                seen[name] = outcomes
            shutil.rmtree(folder)
    Path(output).write_text(json.dumps(seen))


if __name__ == "__main__":
    if sys.argv[2:]:
        main(*sys.argv[1:])
    else:
        Path(sys.argv[1]).write_text(json.dumps(architectures()))
