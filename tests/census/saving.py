"""Run beside transformers 4 or 5: TOOLS FOLDER. Saves each published config as tools do.

"Saved" stands for llm-compressor, AutoRound, AutoAWQ and ModelOpt too. By their code, they pass a
config through transformers and add only `quantization_config`, which a miniature drops.
"""

import ast
import json
import math
import sys
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError

from tests.census.models import MODELS

MAJOR = transformers.__version__.split(".")[0]


def lifted(path, *names, **given):
    """A tool's own functions and classes, without its imports, some of which need a GPU."""
    found = [n for n in ast.walk(ast.parse(path.read_text())) if getattr(n, "name", "") in names]
    module = ast.Module([*ast.parse("from __future__ import annotations").body, *found], [])
    scope = {"math": math, "torch": torch, "logger": mock.Mock(), **given}
    exec(compile(module, str(path), "exec"), scope)
    return SimpleNamespace(**scope)


def llamafactory(tools, config, length):
    """`--rope_scaling yarn --cutoff_len LENGTH`."""
    kinds = SimpleNamespace(DYNAMIC="dynamic", YARN="yarn", LLAMA3="llama3")
    path = tools / "llamafactory/model/model_utils/rope.py"
    arguments = SimpleNamespace(rope_scaling="yarn", model_max_length=length)
    lifted(path, "configure_rope", RopeScaling=kinds).configure_rope(config, arguments)


def swift(tools, config, length):
    """`--rope_scaling yarn --max_model_len LENGTH`."""
    factory = lifted(
        tools / "swift/utils/hf_config.py",
        "HfConfigFactory",
        PretrainedConfig=transformers.PretrainedConfig,
        deep_getattr=lambda held, key: held[key] if type(held) is dict else getattr(held, key),
    ).HfConfigFactory
    scaling = factory.get_config_attr(config, "rope_scaling")
    info = mock.Mock(rope_scaling=scaling, max_model_len=factory.get_max_model_len(config))
    info.configure_mock(torch_dtype=torch.bfloat16, num_labels=None, problem_type=None)
    run = mock.Mock(rope_scaling="yarn", max_model_len=length, model_info=info)
    path, as_it_is = tools / "swift/arguments/base_args/model_args.py", lambda text, **_: text
    lifted(path, "_init_rope_scaling", json_parse_to_dict=as_it_is)._init_rope_scaling(run)
    given = {"HfConfigFactory": factory, "transformers_5": MAJOR != "4"}
    path = tools / "swift/model/register.py"
    lifted(path, "_postprocess_config", **given)._postprocess_config(run, config)


def unsloth(tools, config, length):
    """`max_seq_length=LENGTH`, which it hands to `from_pretrained` with the scaling."""
    names = ("_extended_rope_scaling", "_rope_scaling_as_dict", "_get_rope_theta")
    tool = lifted(tools / "unsloth/models/llama.py", *names)
    scaling, _ = tool._extended_rope_scaling(config, length / config.max_position_embeddings)
    config.update(
        {"max_position_embeddings": length, **({"rope_scaling": scaling} if scaling else {})}
    )


TOOLS = {"LlamaFactory": llamafactory, "ms-swift": swift, "unsloth": unsloth}


def saved(document, change=lambda config: None):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "config.json")).write_text(json.dumps(document))
        change(config := transformers.AutoConfig.from_pretrained(folder))
        config.save_pretrained(folder)
        return json.loads(file.read_text())


def savings(tools, model):
    """Each variant, form and config. A longer context is another model, so it is a variant."""
    yield "published", f"saved by {MAJOR}", saved(model.config)
    for name in model.tuned_by:
        length = 2 * model.text["max_position_embeddings"]
        try:
            document = saved(model.config, partial(TOOLS[name], tools, length=length))
        except (StrictDataclassError, AttributeError):  # the tool fails beside this transformers
            continue
        yield f"lengthened by {name} beside {MAJOR}", "as saved", document


def main(tools, folder):
    known = {
        n: m for n, m in MODELS.items() if m.config["model_type"] in transformers.CONFIG_MAPPING
    }
    found = {n: list(savings(Path(tools), m)) for n, m in known.items() if m.is_saved_by(MAJOR)}
    Path(folder, f"saved-by-{MAJOR}.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
