"""Has vLLM make its own config from the serve line, for one process on the CPU."""

from __future__ import annotations

import dataclasses
import re
from typing import Any

from rope_shim.checking.read.serve_line import ServeLine
from rope_shim.harness import configs

# Beside the fields of `ParallelConfig`. The rest say where the files are, or how they are read.
_REPLACED = re.compile(
    r"device(_ids)?|data_parallel_\w+|\w*(sleep_mode|cumem|nccl|offload|numa|ray_)\w*|"
    r"\w*revision|tokenizer\w*|hf_(config_path|token)|config_format|trust_remote_code|"
    r"served_model_name|model_weights|load_format|model_loader_extra_config|safetensors_\w+|"
    r"(kv|ec)_(transfer|events)_config|\w*logging_config"
)


def options_of(line: ServeLine) -> dict[str, Any]:
    """All that the line sets, less what `check` must replace."""
    from vllm.config import ParallelConfig

    parallel = {each.name for each in dataclasses.fields(ParallelConfig)}
    options = {
        key: each
        for key, each in line.options.items()
        if key not in parallel and not _REPLACED.fullmatch(key)
    }
    if "hf_overrides" in options:
        options["hf_overrides"] = configs.without_code(options["hf_overrides"])
    return options
