"""Fetches a model's small files from where vLLM would: Hugging Face, or ModelScope."""

from __future__ import annotations

import importlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from rope_shim.checking.read.limits import BadInput
from rope_shim.core.errors import describe

MODELSCOPE, REDIRECT = "VLLM_USE_MODELSCOPE", "VLLM_MODEL_REDIRECT_PATH"
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Source:
    name: str  # a folder, a file or a hub id
    revision: str | None = None
    token: str | bool | None = field(default=None, repr=False)

    @property
    def is_remote(self) -> bool:
        looks_local = self.name.endswith(".json") or os.path.exists(self.name)
        return not looks_local and bool(_HUB_ID.fullmatch(self.name))

    def redirected(self) -> Source:
        if REDIRECT not in os.environ:
            return self
        utils = importlib.import_module("vllm.transformers_utils.utils")
        return replace(self, name=getattr(utils, "maybe_model_redirect", str)(self.name))

    def fetch(self, file: str) -> Path:
        hub = "ModelScope" if uses_modelscope() else "the hub"
        try:
            import huggingface_hub

            if uses_modelscope():
                download = importlib.import_module("modelscope.hub.file_download")
                offline = huggingface_hub.constants.HF_HUB_OFFLINE
                revision = {"revision": self.revision} if self.revision else {}
                path = download.model_file_download(
                    self.name, file, local_files_only=offline, **revision
                )
            else:
                path = huggingface_hub.hf_hub_download(
                    self.name, file, revision=self.revision, token=self.token
                )
        except Exception as error:
            raise BadInput(
                f"{self.name} is not a path here, and {hub} did not give its {file} "
                f"({describe(error)})"
            ) from None
        return Path(path)


def uses_modelscope() -> bool:
    """Releases differ in which values mean yes."""
    return MODELSCOPE in os.environ and getattr(importlib.import_module("vllm.envs"), MODELSCOPE)
