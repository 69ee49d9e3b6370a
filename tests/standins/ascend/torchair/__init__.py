"""Old releases import Huawei's graph compiler as they load. No test enters its graph mode."""
