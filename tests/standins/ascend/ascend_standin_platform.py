from vllm.platforms.interface import Platform, PlatformEnum


class CpuBackedNpu(Platform):
    _enum = PlatformEnum.OOT
    device_name = "npu"
    device_type = "cpu"
    dispatch_key = "CPU"
