from vllm.platforms.interface import Platform, PlatformEnum


class CpuBackedNpu(Platform):
    _enum = PlatformEnum.OOT
    device_name = "npu"
    device_type = "cpu"
    dispatch_key = "CPU"

    @classmethod
    def is_async_output_supported(cls, enforce_eager):
        return True
