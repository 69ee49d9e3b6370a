"""The state that is carried between draft steps, and the mask on position 0."""

import ast
import contextlib
import inspect
import re
from pathlib import Path

import pytest
import torch
import vllm
from packaging.version import Version

from rope_shim.core import manifest
from rope_shim.harness.stubs import replaced
from rope_shim.harness.switches import switched_off
from rope_shim.patches.mtp import _masking
from rope_shim.probing.fixtures import drafts
from tests.patches import mtp_drafts
from tests.patches.conftest import requires
from tests.patches.mtp_drafts import assert_close, model_module

DEEPSEEK = ("deepseek_mtp", "DeepSeek")
GLM = [("glm4_moe_mtp", "Glm4Moe"), ("glm4_moe_lite_mtp", "Glm4MoeLite")]
MASK = r"positions.*== 0|fused_\w*(eh_norm|mtp_input\w*)\("
HARMLESS = rf"self\.({'|'.join(_masking.BLOCKS)})[(\[]|positions\.shape|token_positions = "
OCR = ("glm_ocr_mtp", "GlmOcr")


def build(name, family, layers=1):
    predictor_class = getattr(model_module(name), f"{family}MultiTokenPredictor")
    return drafts.build(predictor_class, drafts.settings(layers=layers))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "family",
    [
        pytest.param(DEEPSEEK, marks=requires("mtp.recycle-deepseek")),
        *(pytest.param(each, marks=requires("mtp.recycle-glm")) for each in (*GLM, OCR)),
        pytest.param(("openpangu_mtp", "OpenPangu"), marks=requires("mtp.pangu-state")),
    ],
    ids=lambda family: family[1],
)
def test_three_steps_over_two_layers_are_each_normed_once(family, compiled):
    predictor = build(*family, layers=2)
    if compiled:
        mtp_drafts.compile_layers(predictor)
    positions, embeddings, state = drafts.inputs()
    want = state
    for step in range(3):
        want = drafts.expected(predictor, positions, embeddings, want, step=step % 2)
        state = predictor(None, positions, state, embeddings.clone(), step)
        assert isinstance(state, torch.Tensor)  # these proposers cannot unpack a pair
        assert_close(state, want)
    for step in range(2):
        logits, _ = drafts.draft_step(predictor, *drafts.inputs(), step)
        assert_close(logits, drafts.expected(predictor, *drafts.inputs(), step=step))


@requires("mtp.recycle-deepseek")
@pytest.mark.parametrize("calls_up", [False, True])
def test_a_plugins_own_forward_gets_neither_half_of_the_fix(calls_up):
    layer_class = model_module("deepseek_mtp").DeepSeekMultiTokenPredictorLayer

    class PluginLayer(layer_class):
        def forward(self, *args):
            return (layer_class.forward if calls_up else layer_class.forward.__wrapped__)(
                self, *args
            )

    predictor = build(*DEEPSEEK)
    predictor.layers["3"].__class__ = PluginLayer
    logits, carried = drafts.draft_step(predictor, *drafts.inputs())
    assert_close(logits, drafts.expected(predictor, *drafts.inputs()))
    assert_close(carried, drafts.block_output(predictor.layers["3"].eh_proj, *drafts.inputs()))


@requires("mtp.ocr-mask")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("positions", [[0, 1, 0, 1], [7, 0, 1, 2], [4, 5, 6, 7]])
def test_glm_ocr_masks_position_0_wherever_it_is_in_a_flat_batch(positions, compiled):
    predictor = build(*OCR)
    if compiled:
        mtp_drafts.compile_layers(predictor)
    positions, (_, embeddings, previous) = torch.tensor(positions), drafts.inputs()
    with switched_off("mtp.position-zero"):
        logits, _ = drafts.draft_step(predictor, positions, embeddings, previous)
    masked = embeddings * (positions != 0)[:, None]
    assert_close(logits, drafts.expected(predictor, positions, masked, previous))


def assert_position_0_is_kept(predictor):
    given = drafts.inputs(start=0)
    assert_close(drafts.draft_step(predictor, *given)[0], drafts.expected(predictor, *given))


@requires("mtp.position-zero")
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("family", [DEEPSEEK, *GLM, OCR], ids=lambda family: family[1])
def test_position_0_is_kept(family, compiled):
    predictor = build(*family)
    if compiled:
        mtp_drafts.compile_layers(predictor)
    assert_position_0_is_kept(predictor)


@requires("mtp.position-zero")
def test_every_layer_that_masks_is_hooked_and_uses_its_positions_in_no_other_way():
    """By their text, since most of these need a GPU to be imported."""
    hooks = manifest.builtin()["mtp.position-zero"].hooks
    hooked = {hook.module for hook in hooks if hook.releases.contains(vllm.__version__)}
    home, masking = Path(vllm.__file__).parent, set()
    for file in home.rglob("*mtp.py"):
        nodes = ast.walk(ast.parse(file.read_text()))
        for forward in (each for each in nodes if getattr(each, "name", "") == "forward"):
            lines = ast.unparse(forward).splitlines()[1:]
            if any(re.search(MASK, line) for line in lines):
                masking.add(".".join(file.relative_to(home.parent).with_suffix("").parts))
                assert not [line for line in lines if re.match(r"\s*self\.\w+ =", line)]
                uses = [line for line in lines if re.search(r"\bpositions\b", line)]
                assert not [line for line in uses if not re.search(f"{MASK}|{HARMLESS}", line)]
    unused = ("vllm.models.deepseek_v32",) * (Version(vllm.__version__) < Version("0.29"))
    assert {each for each in masking if not each.startswith(unused)} == hooked


@requires("mtp.position-zero")
@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_position_0_is_kept_in_the_gpu_drafts(vendor):
    draft = mtp_drafts.gpu_draft(vendor, drafts.settings())
    with drafts.tiny_parts(**mtp_drafts.GPU_PARTS):
        assert_position_0_is_kept(draft.model)


@requires("mtp.exaone-residual")
def test_exaones_final_norm_ignores_the_residual_when_compiled():
    norm = build("exaone4_5_mtp", "Exaone4_5").norm
    _, summed, residual = drafts.inputs()
    got, _ = torch.compile(lambda: norm(summed, residual), fullgraph=True, backend="aot_eager")()
    assert_close(got, drafts.normed(summed))


def own_logits(predictor, hidden_states, *args, spec_step_idx=0):
    """vLLM's `compute_logits`, as a plugin would copy it."""
    return predictor.layers["3"].shared_head(hidden_states)


@pytest.mark.parametrize("how", ["subclass", "no constructor", "unrelated class", "draft"])
@pytest.mark.parametrize(
    "family",
    [
        pytest.param(DEEPSEEK, marks=requires("mtp.recycle-deepseek")),
        *(pytest.param(each, marks=requires("mtp.recycle-glm")) for each in (*GLM, OCR)),
    ],
    ids=lambda family: family[1],
)
def test_another_compute_logits_gets_neither_half_of_the_fix(family, how):
    module, (positions, embeddings, previous) = model_module(family[0]), drafts.inputs()
    stock = getattr(module, f"{family[1]}MultiTokenPredictor")
    subclass = type("Predictor", (stock,), {"compute_logits": own_logits})
    predictor = drafts.build(subclass if how == "subclass" else stock)
    if how == "no constructor":
        predictor.__class__ = subclass
    elif how == "unrelated class":  # it has built a layer by itself
        layer_class = getattr(module, f"{family[1]}MultiTokenPredictorLayer")
        with replaced(stock, "__init__", inspect.unwrap(stock.__init__)):
            predictor = drafts.build(stock)
        assert type(predictor.layers["3"]) is layer_class
    elif how == "draft":
        draft_class = type("Draft", (getattr(module, f"{family[1]}MTP"),), {"compute_logits": None})
        with drafts.tiny_parts(), contextlib.ExitStack() as stack:
            stack.enter_context(replaced(module, stock.__name__, lambda **_: predictor))
            stack.enter_context(replaced(draft_class, "set_moe_parameters", lambda _: None))
            for name in ("Glm4MoeDecoderLayer", "Glm4MoeLiteDecoderLayer", "Glm4DecoderLayer"):
                stack.enter_context(replaced(module, name, drafts.Block))
            predictor.layers["3"].mtp_block.mlp = None
            stack.enter_context(replaced(draft_class, "extract_moe_parameters", lambda *_: None))
            settings = drafts.settings()
            settings.model_config.hf_config.n_group = 1
            draft_class(vllm_config=settings)
    state = predictor(None, positions, previous, embeddings.clone())
    assert_close(own_logits(predictor, state), drafts.expected(predictor, *drafts.inputs()))
