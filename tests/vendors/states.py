import pytest

import rope_shim


def needs(patch_id):
    """Skips where the patch has stood down by now. Being switched off is no excuse."""
    record = next(each for each in rope_shim.status()["patches"] if each["id"] == patch_id)
    if record["state"] == "stood-down":
        pytest.skip(record["reason"])
