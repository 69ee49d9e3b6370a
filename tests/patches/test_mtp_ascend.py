"""The MTP patches beside vllm-ascend's own MTP code, on CPU tensors."""

import importlib
import sys
from types import ModuleType
from unittest import mock

import pytest

import rope_shim
from rope_shim.checking.draft import loading
from rope_shim.compat import plugins
from rope_shim.core.packages import locate
from rope_shim.patches.mtp._load_record import Load
from rope_shim.probing.fixtures import drafts
from tests.patches import mtp_drafts
from tests.patches.conftest import requires
from tests.patches.mtp_drafts import FLAGGED, matrix

pytestmark = pytest.mark.skipif(
    not plugins.installed(*plugins.ASCEND_WITH_ROT), reason="needs vllm-ascend 0.17 or later"
)
WORKER_PATCH = "vllm_ascend.patch.worker.patch_deepseek_mtp"


def import_alone(name):
    """Skips the package's `__init__`, which imports modules that need the vendor's toolkit."""
    package = ModuleType(name.rpartition(".")[0])
    package.__path__ = [str(locate(package.__name__))]
    sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


@pytest.fixture(scope="module")
def draft():
    """Built as the vendor's worker would: its code arrives after the shim has patched vLLM."""
    module, targets = map(mtp_drafts.model_module, ("deepseek_mtp", "deepseek_v2"))
    settings = drafts.settings(description=FLAGGED)
    settings.quant_config.get_cache_scale_mapper = lambda: None
    with mock.patch.dict(vars(module)), mock.patch.dict(vars(targets)):
        if locate(WORKER_PATCH):
            import_alone(WORKER_PATCH)
            built = mtp_drafts.deepseek_draft(settings)
        else:
            draft_class = import_alone("vllm_ascend.models.deepseek_mtp").AscendDeepSeekMTP
            built = registered_draft(draft_class, settings)
        assert type(built).__name__ == "AscendDeepSeekMTP"
        built.load_weights([*mtp_drafts.layer_weights(built), ("rot.weight", matrix())])
        yield built


def registered_draft(draft_class, settings):
    """Later releases register a subclass of the whole draft, which holds the matrix."""
    with drafts.tiny_parts(), mock.patch.object(draft_class, "set_moe_parameters"):
        built = draft_class(vllm_config=settings)
    built.quant_config, built.fused_shared_expert_layers = None, ()
    return built


def test_the_matrix_is_applied_exactly_once_and_the_final_norm_too(draft):
    positions, embeddings, previous = drafts.inputs()
    output = draft.forward(None, positions, previous, inputs_embeds=embeddings)
    logits = draft.compute_logits(output[0] if isinstance(output, tuple) else output)
    want = drafts.expected(draft.model, positions, embeddings, previous @ matrix().T)
    mtp_drafts.assert_close(logits, want)
    states = {each["id"]: each["state"] for each in rope_shim.status()["patches"]}
    assert states["mtp.rot"] == "stood-down"


@requires("mtp.recycle-deepseek")
def test_the_vendors_copy_of_forward_carries_the_normed_state(draft):
    assert type(draft.model.layers["3"]).__module__ == WORKER_PATCH
    positions, embeddings, previous = drafts.inputs()
    carried = draft.forward(None, positions, previous, inputs_embeds=embeddings)
    want = drafts.expected(draft.model, positions, embeddings, previous @ matrix().T)
    mtp_drafts.assert_close(carried, want)


def test_the_matrix_is_not_reported_as_lost():
    load = Load(None, mock.Mock(method="mtp"), offered=["rot.weight"])
    assert list(loading.of_rotation(load)) == []
