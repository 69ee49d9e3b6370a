import enum

synDeviceType = enum.Enum("synDeviceType", ["synDeviceGaudi2", "synDeviceGaudi3"])


def _get_device_type():
    return synDeviceType.synDeviceGaudi3
