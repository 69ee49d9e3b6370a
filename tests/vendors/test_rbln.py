"""Runs beside a real optimum-rbln, with transformers as the reference."""

import copy
import importlib
import math
from types import SimpleNamespace

import paged_attention
import pytest
import torch
import transformers
from packaging.version import Version

from rope_shim.compat import rbln
from rope_shim.compat.signatures import accepts
from rope_shim.core.packages import locate
from rope_shim.harness.switches import switched
from rope_shim.probing import NotApplicable, reference
from rope_shim.probing.fixtures import optimum_rbln, saved_by_5
from tests.vendors.states import needs

ARCH = rbln.architecture()
V5 = Version(transformers.__version__).major >= 5
LENGTH, PROMPT, TOTAL = 64, 24, 40
TRAINED = "original_max_position_embeddings"
YARN = {"rope_type": "yarn", "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# The rope's own settings, and those at the top of the config.
ROPES = {
    "default": (None, {"rope_theta": 500.0}),
    "linear": ({"rope_type": "linear", "factor": 4.0}, {}),
    "linear, old spelling": ({"type": "linear", "factor": 4.0}, {}),
    "dynamic": ({"rope_type": "dynamic", "factor": 4.0}, {}),
    "llama3": ({**LLAMA3, TRAINED: 32}, {}),
    "yarn": (YARN, {}),
    "yarn, tuned": ({**YARN, "beta_fast": 8.0, "beta_slow": 2.0, "attention_factor": 1.2}, {}),
    "longrope": (optimum_rbln.LONGROPE, {TRAINED: LENGTH}),
}
if rbln.transformers_reads_yarn_length():
    ROPES["yarn, trained length"] = ({**YARN, TRAINED: 32}, {})
    ROPES["yarn, mscale"] = ({**YARN, "mscale": 2.0, "mscale_all_dim": 0.5}, {})
    ROPES["yarn, not truncated"] = ({**YARN, "truncate": False}, {})
if V5:
    ROPES["nested theta"] = ({"rope_type": "default", "rope_theta": 500.0}, {})
    ROPES["longrope, nested"] = ({**optimum_rbln.LONGROPE, "factor": 8.0, TRAINED: LENGTH}, {})
    ROPES["longrope, nested, no factor"] = ({**optimum_rbln.LONGROPE, TRAINED: LENGTH}, {})
    ROPES["longrope, own factor"] = ({**optimum_rbln.LONGROPE, "factor": 8.0}, {TRAINED: LENGTH})
    ROPES["yarn, length on top"] = (YARN, {TRAINED: 32})
    ROPES["yarn, no factor"] = ({**YARN, "factor": None, TRAINED: 32}, {})
    ROPES["llama3, length on top"] = ({**LLAMA3, TRAINED: 64}, {TRAINED: 32})
    ROPES["proportional"] = ({"rope_type": "proportional"}, {"partial_rotary_factor": 0.5})


@pytest.fixture(autouse=True, scope="module")
def _attention_ops():
    paged_attention.install()
    with torch.no_grad():
        yield


def llama(name):
    settings, top = copy.deepcopy(ROPES[name])
    sizes = {"hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = optimum_rbln.llama_config(
        settings, num_hidden_layers=2, vocab_size=64, initializer_range=0.1, **sizes, **top
    )
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(config).eval()


def wrap(model, attention):
    block = LENGTH // 2 if attention == "flash_attn" else LENGTH
    options = {
        "max_seq_len": LENGTH,
        "attn_impl": attention,
        "use_attention_mask": False,
        "kvcache_partition_len": block if attention == "flash_attn" else None,
        "kvcache_block_size": block,
    }
    build = ARCH.DecoderOnlyWrapper
    if accepts(build, "rbln_config"):
        from optimum.rbln import RBLNDecoderOnlyModelForCausalLMConfig

        return build(model, RBLNDecoderOnlyModelForCausalLMConfig(**options), True), block
    if accepts(build, "cache_impl"):
        options.update(cache_impl="static", sliding_window_layers=[])
        options.update(use_inputs_embeds=False, use_position_ids=False)
    return build(model, use_rotary_emb=True, **options), block


def logit_error(name, attention, rows_for=None):
    """Prefills two prompts one by one, and decodes them together."""
    model = llama(name)
    ids = torch.randint(64, (2, TOTAL))
    want = model(ids).logits[:, PROMPT - 1 :]
    wrapper, block = wrap(model, attention)
    blocks = torch.arange(2 * LENGTH // block, dtype=torch.int16).view(2, -1)
    caches = torch.zeros(4, blocks.numel(), 2, block, optimum_rbln.HEAD_SIZE).unbind()
    positions = torch.arange(TOTAL, dtype=torch.int32).expand(2, -1)

    def run(where, table, last=None):
        inputs = ids[where], positions[where]
        if rows_for:
            rows = rows_for(model, positions[where])
            return wrapper.forward_common(*inputs, None, last, table, rows, *caches)
        extra = [table, last] if hasattr(wrapper, "prepare_forward_args") else [last, table]
        return wrapper(*inputs, *(each for each in extra if each is not None), *caches)

    wrapper.phase, last = "prefill", torch.tensor(PROMPT - 1, dtype=torch.int16)
    prompts = [run((slice(row, row + 1), slice(PROMPT)), blocks[row], last) for row in range(2)]
    wrapper.phase = "decode"
    steps = [run((slice(2), slice(at, at + 1)), blocks) for at in range(PROMPT, TOTAL)]
    return float((torch.cat([torch.cat(prompts), *steps], dim=1) - want).abs().max())


@pytest.mark.parametrize("attention", ["eager", "flash_attn"])
@pytest.mark.parametrize("name", ROPES)
def test_llama_matches_transformers(name, attention, record_property):
    error = logit_error(name, attention)
    record_property("error", error)
    assert error < 1e-5


def precomputed(model, positions):
    return torch.stack(model.model.rotary_emb(torch.zeros(1), positions)).unsqueeze(2)


@pytest.mark.parametrize("name", ROPES)
def test_llama_matches_transformers_on_a_precomputed_table(name, record_property):
    needs("rbln.rotary-tensor")
    error = logit_error(name, "eager", precomputed)
    record_property("error", error)
    assert error < 1e-5


def test_the_precomputed_table_is_used_and_its_shape_is_checked():
    needs("rbln.rotary-tensor")
    assert logit_error("default", "eager", lambda model, at: precomputed(model, 2 * at)) > 0.1
    with pytest.raises(ValueError, match="must stack cos and sin"):
        logit_error("default", "eager", lambda model, at: precomputed(model, at)[0])


def table_error(table, theirs, length):
    want = torch.cat(theirs(torch.zeros(1), torch.arange(length)[None]))
    return reference.relative_error(torch.stack(table(torch.zeros(1), length)), want)


@pytest.mark.skipif(not V5, reason="only transformers 5 nests the partial factor")
@pytest.mark.parametrize("rope_type", ["default", "linear", "dynamic"])
@pytest.mark.parametrize("family", ["Phi", "GPTNeoX"])
def test_a_nested_partial_factor(family, rope_type):
    settings = {"rope_type": rope_type, "factor": 2.0, "partial_rotary_factor": 0.25}
    config = getattr(transformers, f"{family}Config")(rope_parameters=settings)
    modeling = importlib.import_module(getattr(transformers, f"{family}Model").__module__)
    theirs = getattr(modeling, f"{family}RotaryEmbedding")(copy.deepcopy(config))
    before = config.to_dict()
    assert table_error(ARCH.RotaryEmbedding(config, LENGTH), theirs, LENGTH) < 1e-6
    assert config.to_dict() == before


@pytest.mark.skipif(not locate("optimum.rbln.transformers.models.qwen3_5"), reason="no Qwen3.5")
@pytest.mark.parametrize("settings", [{"rope_type": "default"}, {**YARN, TRAINED: 32}])
def test_text_only_qwen3_5_keeps_its_scaling(settings):
    from optimum.rbln.transformers.models.qwen3_5 import qwen3_5_architecture as theirs
    from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5TextRotaryEmbedding

    config = transformers.Qwen3_5TextConfig(rope_parameters=dict(settings))
    table = theirs.Qwen3_5_CausalLMWrapper.get_rotary_emb(SimpleNamespace(config=config), LENGTH)
    assert table_error(table, Qwen3_5TextRotaryEmbedding(config), LENGTH) < 1e-6


def test_a_stated_yarn_factor_holds_whatever_the_lengths():
    config = optimum_rbln.llama_config({**YARN, TRAINED: 128})
    freqs = reference.yarn_frequencies(optimum_rbln.HEAD_SIZE, 10000, 4, 128)
    assert optimum_rbln.error(config, LENGTH, freqs, reference.yarn_gain(4)) < 1e-5


@pytest.fixture
def opted_in():
    with switched(ROPE_SHIM_ENABLE="rbln.*"):
        yield


@pytest.mark.parametrize("truncate", [True, False])
def test_the_yarn_opt_in_reads_every_setting(opted_in, truncate):
    needs("rbln.yarn-original")
    settings = {**YARN, TRAINED: 32, "mscale": 2.0, "mscale_all_dim": 0.5, "truncate": truncate}
    freqs = reference.yarn_frequencies(optimum_rbln.HEAD_SIZE, 10000, 4, 32, truncate=truncate)
    gain = (1 + 0.2 * math.log(4)) / (1 + 0.05 * math.log(4))
    assert optimum_rbln.error(optimum_rbln.llama_config(settings), LENGTH, freqs, gain) < 1e-5


def warnings_of(name, length):
    settings, top = copy.deepcopy(ROPES[name])
    with optimum_rbln.caught_warnings() as said:
        ARCH.RotaryEmbedding(optimum_rbln.llama_config(settings, **top), length)
    return " ".join(said)


@pytest.mark.parametrize(("name", "limit"), [("longrope", LENGTH), ("dynamic", 128)])
def test_warns_only_where_one_table_cannot_match(name, limit):
    assert "compiles one table" not in warnings_of(name, limit)
    assert f"max_seq_len of at most {limit}" in warnings_of(name, limit + 1)


def test_asks_for_a_new_export_only_if_the_table_changed():
    needs("rbln.rope-settings")
    assert "export again" in warnings_of("longrope, nested" if V5 else "longrope", LENGTH)
    assert warnings_of("llama3", LENGTH) == ""


def test_a_warning_is_logged_once(capsys):
    config = optimum_rbln.llama_config({**YARN, "rope_type": "dynamic"}, max_position_embeddings=17)
    for _ in range(2):
        ARCH.RotaryEmbedding(config, LENGTH)
    assert capsys.readouterr().err.count("more than 17 tokens") == 1


START, IMAGE, VIDEO = 1, 2, 3
QWEN = {
    "qwen2_vl": "Qwen2VL",
    "qwen2_5_vl": "Qwen2_5_VL",
    "qwen3_vl": "Qwen3VL",
    "qwen3_5": "Qwen3_5",
}


@pytest.mark.parametrize("family", QWEN)
def test_each_prompt_of_a_batch_gets_the_positions_it_would_get_alone(family):
    package = f"optimum.rbln.transformers.models.{family}"
    if not locate(package):
        pytest.skip(f"no {family}")
    modeling = importlib.import_module(f"{package}.modeling_{family}")
    model = object.__new__(getattr(modeling, f"RBLN{QWEN[family]}ForConditionalGeneration"))
    tokens = {"vision_start_token_id": START, "image_token_id": IMAGE, "video_token_id": VIDEO}
    config = getattr(transformers, f"{QWEN[family]}Config")(**tokens)
    text = getattr(config, "text_config", config)
    width = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    width = int(width * getattr(text, "partial_rotary_factor", 1))
    vars(model).update(
        config=config,
        rbln_config=SimpleNamespace(dtype=torch.float32),
        embed_tokens=lambda ids: torch.zeros(*ids.shape, 1),
        # In place of cos and sin, the positions themselves.
        _get_position_embeddings=lambda _, positions: torch.nn.functional.pad(
            positions.permute(1, 2, 0).float(), (0, width - 3)
        ).expand(2, 1, 1, -1, -1),
    )

    def positions_of(ids, images, videos):
        ids = torch.tensor(ids)
        grids = {"image_grid_thw": images, "video_grid_thw": videos}
        grids = {name: torch.tensor(each) for name, each in grids.items() if each}
        return model._preprocess_prefill(ids, (ids != 0).long(), **grids)[1]

    image, video = [START, *[IMAGE] * 6, 9], [START, *[VIDEO] * 6, 9]
    wide, tall = [1, 4, 6], [1, 6, 4]
    prompts = [
        (image + image, [wide, tall], []),
        ([0] * 8 + video, [], [wide]),
        (video + image, [tall], [tall]),
        ([0] * 7 + [9] + image, [wide], []),
    ]
    alone = torch.cat([positions_of([ids], *grids) for ids, *grids in prompts], dim=1)
    ids, images, videos = zip(*prompts)
    assert positions_of(ids, sum(images, []), sum(videos, [])).equal(alone)  # noqa: RUF017


def test_a_config_that_optimum_does_not_load_is_read_as_before():
    import optimum.rbln.modeling  # noqa: F401
    from transformers import AutoModelForCausalLM

    try:
        found = saved_by_5.measure(AutoModelForCausalLM.from_pretrained)
    except NotApplicable as reason:
        pytest.skip(str(reason))
    assert found.detail == "it has a theta of 10,000 and a factor of 1"
