"""Run beside a vLLM release: OUTPUT COUNT. What `rope-shim check` says of each draw."""

import gc
import importlib
import json
import sys
import tempfile
from pathlib import Path

from rope_shim.checking import report
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.harness import world
from tests.differential import draws


def verdicts(draw, vllm_config, folder):
    (model := folder / "model").mkdir()
    (model / "config.json").write_text(json.dumps(draw.document))
    given = {"max_model_len": draw.max_model_len, "hf_overrides": draw.overrides}
    line = ServeLine(str(model), {key: each for key, each in given.items() if each})
    try:
        found = report.judge(report.miniature_of(line, folder, vllm_config), lambda step: None)
    except BadInput as error:
        return {"stock": "refused", "patched": "refused", "why": str(error)}
    why = f"{found['faults']} {found['unchecked_because']}"
    return {"stock": found["stock"], "patched": found["patched"], "why": why}


def main(output, count):
    gc.set_threshold(100_000)
    importlib.import_module("vllm.platforms")
    said = []
    with world.alone_on_cpu() as config:
        from vllm import ModelRegistry

        from tests.differential.plugin import PluginForCausalLM

        ModelRegistry.register_model("PluginForCausalLM", PluginForCausalLM)
        for draw in map(draws.draw, range(int(count))):
            with tempfile.TemporaryDirectory() as folder:
                # No serve line can hold a function.
                said.append(None if draw.edits else verdicts(draw, config, Path(folder)))
    Path(output).write_text(json.dumps(said))


if __name__ == "__main__":
    main(*sys.argv[1:])
