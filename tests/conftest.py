import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shim_venv(tmp_path_factory):
    """A venv with the shim's wheel in it, and nothing to patch."""
    from tests import environments

    environment = environments.Environment(tmp_path_factory.mktemp("venv"))
    environments.uv("venv", "--python", sys.executable, environment.path)
    return environment.install_shim(environments.shim_wheel())


@pytest.fixture
def site(shim_venv, tmp_path):
    from tests.toy import Site

    return Site(shim_venv, tmp_path)
