"""The platform under vllm-gaudi or its stand-in: out of tree, named "hpu", with CPU tensors."""

import importlib.util

from vllm.platforms.interface import Platform, PlatformEnum


def register():
    return f"{__name__}.CpuBackedHpu" if importlib.util.find_spec("vllm_gaudi") else None


class CpuBackedHpu(Platform):
    _enum = PlatformEnum.OOT
    device_name = "hpu"
    device_type = "cpu"
    dispatch_key = "CPU"
