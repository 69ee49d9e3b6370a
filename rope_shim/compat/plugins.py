"""The vendors' plugins that bring rotary or MTP code of their own."""

from __future__ import annotations

from packaging.specifiers import SpecifierSet

from rope_shim.core.packages import find_package

ASCEND = ("vllm_ascend", "")
ASCEND_WITH_ROT = ("vllm_ascend", ">=0.17")
ASCEND_WITH_COPIED_LAYER = ("vllm_ascend", "<0.35")
ASCEND_WITH_OWN_LAYER = ("vllm_ascend", "<0.12")
ASCEND_WITH_NORMED_STATE = ("vllm_ascend", ">=0.23")
RBLN = ("vllm_rbln", "")
KUNLUN = ("vllm_kunlun", "")
METAX = ("vllm_metax", "")
# Their models are their own, and ask vLLM for no rope.
WITH_OWN_MODELS = ("vllm_metal", "vllm_spyre", "vllm_neuron", "tpu_inference")


def installed(name: str, releases: str) -> bool:
    package = find_package(name)
    return package is not None and package.may_be_within(SpecifierSet(releases))
