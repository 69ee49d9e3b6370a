import importlib.util
import sys
from functools import lru_cache
from pathlib import Path

import pytest

STANDIN = Path(__file__).parents[1] / "standins" / "ascend" / "torch_npu" / "__init__.py"


@lru_cache(maxsize=1)
def _load_standin():
    spec = importlib.util.spec_from_file_location("torch_npu", STANDIN)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def torch_npu():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch_npu", _load_standin())
        yield _load_standin()
