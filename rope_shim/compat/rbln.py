"""Differences between releases of optimum-rbln, and of the transformers that each one pins."""

from __future__ import annotations

import importlib
from types import ModuleType

from packaging.version import Version

from rope_shim.compat.signatures import accepts


def architecture() -> ModuleType:
    return importlib.import_module(
        "optimum.rbln.transformers.models.decoderonly.decoderonly_architecture"
    )


def transformers_reads_yarn_length() -> bool:
    import transformers

    return Version(transformers.__version__).release >= (4, 51)


def validates_attention_before_choosing() -> bool:
    """Before 0.7.4."""
    validate = getattr(architecture(), "validate_attention_method", None)
    return validate is not None and accepts(validate, "rbln_attn_impl")
