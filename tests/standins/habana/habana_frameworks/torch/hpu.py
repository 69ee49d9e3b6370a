def is_initialized():
    return True


def get_device_name():
    return "GAUDI3"
