"""`check` reads the line as vLLM does, and says what it compared and what it did not."""

import json
import sys
from types import SimpleNamespace

import pytest

from rope_shim.checking.read import hub, serve_line
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.scores.readings import IS_OLD
from rope_shim.harness import configs, world
from tests.patches.checked import faults, folder_with, in_hub_cache, report
from tests.patches.conftest import requires

LENGTH = "max_position_embeddings"
QWEN = {**configs.QWEN3, "num_key_value_heads": 1, "head_dim": 64, "rope_theta": 1e6}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
LINES = [
    "MODEL --max-model-len 512",
    "--model MODEL --max-model-len 512",
    "--model=MODEL --max_model_len=512",
    "--max-model-len 512 -tp 8 MODEL",
    "vllm serve MODEL --max-model-len 512",
    "python3 -m vllm.entrypoints.openai.api_server --model MODEL --max-model-len 512",
    "MODEL --config FILE",
    "--config FILE",
]


@pytest.fixture
def model(tmp_path):
    return folder_with(tmp_path / "model", QWEN)


@pytest.mark.parametrize("spelled", LINES)
def test_a_line_is_read_however_it_is_spelled(spelled, model):
    (file := model / "serve.yaml").write_text(f"model: {model}\nmax-model-len: 512\n")
    words = spelled.replace("MODEL", str(model)).replace("FILE", str(file)).split()
    with world.alone_on_cpu():
        line = serve_line.read(serve_line.without_command(words))
    assert (line.model, line.options["max_model_len"]) == (str(model), 512)


def test_a_line_may_be_one_word_with_the_shells_quotes_and_breaks():
    line = "vllm serve 'my model' \\\n  --hf-overrides '{\"a\": 1}'"
    assert serve_line.without_command([line]) == ["my model", "--hf-overrides", '{"a": 1}']


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--no-such-flag"], "--no-such-flag"),
        (["--config", "/nowhere.yaml"], "nowhere.yaml"),
        (["--max-model-len", "4096"], "VLLM_ALLOW_LONG_MAX_MODEL_LEN"),  # in its last sentence
        (["--max-num-seqs", "64", "--max-num-batched-tokens", "8"], "max_num_batched_tokens"),
    ],
)
def test_a_broken_line_is_refused_with_its_whole_cause(flags, cause, model):
    with pytest.raises(BadInput, match=cause):
        report(model, *flags)


def test_the_servers_parallelism_is_replaced(model):
    assert report(model, "-tp", 8, "-pp", 2, "--port", 9)["patched"] == "right"


@requires("config.rope-scaling-flag")
def test_the_flag_that_the_shim_gives_back_is_read(model):
    found = report(model, "--rope-scaling", {"rope_type": "linear", "factor": 2.0})
    assert (found["ropes"][0]["type"], found["max_model_len"]) == ("linear", 2048)
    assert "refused: " in faults(found, "stock")


@requires("config.mistral-magnitude")
def test_mistrals_format(tmp_path):
    yarn = {"factor": 4, "original_max_position_embeddings": 1024, "apply_scale": False}
    params = {"dim": 4096, "n_layers": 2, "head_dim": 128, "n_heads": 32, "n_kv_heads": 8}
    params.update(hidden_dim=14336, vocab_size=32768, norm_eps=1e-5, rope_theta=1e6, yarn=yarn)
    (tmp_path / "params.json").write_text(json.dumps({**params, LENGTH: 4096}))
    found = report(tmp_path)
    assert (found["stock"], found["patched"], found["comparison"]) == ("wrong", "right", "model")


def test_modelscope_is_asked_where_the_server_would_ask_it(model, tmp_path, monkeypatch):
    name = in_hub_cache("makers/model", {**QWEN, LENGTH: 256}, tmp_path, monkeypatch)
    assert report(name)["max_model_len"] == 256
    download = SimpleNamespace(model_file_download=lambda _, file, **__: model / file)
    monkeypatch.setitem(sys.modules, "modelscope.hub.file_download", download)
    monkeypatch.setenv(hub.MODELSCOPE, "true")
    assert hub.Source(name).fetch("config.json") == model / "config.json"


@pytest.mark.skipif(IS_OLD, reason="stock takes that override there")
@requires("config.overrides")
def test_a_line_that_only_stock_refuses_is_said_to_be(model):
    found = report(model, "--hf-overrides", {"rope_scaling": YARN}, "--max-model-len", 4096)
    assert (found["stock"], found["patched"]) == ("wrong", "right")
    assert "refused: " in faults(found, "stock")
    assert "max_model_len (4096)" in faults(found, "stock")


@requires("config.spelling")
def test_a_trainer_that_reads_another_theta_is_named(model):
    assert report(model)["disagreements"] == []
    saved_by_5 = {key: each for key, each in QWEN.items() if key != "rope_theta"}
    saved_by_5["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e6}
    found = report(folder_with(model, {**saved_by_5, "rope_scaling": YARN}))
    (theta,) = found["disagreements"]
    assert (theta["setting"], theta["transformers"], theta["vllm"]) == ("rope_theta", 1e4, 1e6)


@pytest.mark.skipif(not IS_OLD, reason="later releases agree with transformers")
def test_a_deliberate_difference_is_named_though_only_a_shorter_prompt_shows_it(model):
    dynamic = {"rope_type": "dynamic", "factor": 4.0}
    (rope,) = report(folder_with(model, {**QWEN, "rope_scaling": dynamic}))["ropes"]
    assert "dynamic-longest-base" in rope["patched"]["differences"]


def test_a_config_class_from_remote_code_keeps_its_name(model):
    nomic = {"architectures": ["NomicBertModel"], "model_type": "nomic_bert"}
    nomic.update(auto_map={"AutoConfig": "configuration.NomicBertConfig"}, n_positions=512)
    nomic.update(n_embd=128, n_head=2, n_inner=32, n_layer=1, vocab_size=64, type_vocab_size=2)
    nomic.update(activation_function="swiglu", max_trained_positions=512, layer_norm_epsilon=1e-9)
    nomic.update(dict.fromkeys(("mlp_fc1_bias", "mlp_fc2_bias", "qkv_proj_bias"), False))
    # A fraction of 1.0 would crash stock vLLM 0.9.2, which is not the subject here.
    nomic.update(rotary_emb_base=1000, rotary_emb_fraction=1, rotary_emb_interleaved=False)
    nomic.update(rotary_emb_scale_base=None, rotary_scaling_factor=None)
    found = report(folder_with(model, nomic), "--trust-remote-code")
    assert found["faults"] == {"stock": [], "patched": []}
    assert any("remote code" in each for each in found["not_checked"])


@requires("rope.table-size")
def test_the_memory_that_a_cut_table_saves_is_measured(model):
    assert report(model)["table_bytes_saved"] == 0
    found = report(folder_with(model, {**QWEN, LENGTH: 2**21}), "--max-model-len", 1024)
    assert found["table_bytes_saved"] == pytest.approx(2**21 * 64 * 2, rel=0.01)


def test_a_tower_is_named_as_left_out(model):
    llava = {"architectures": ["LlavaForConditionalGeneration"], "model_type": "llava"}
    tower = {"model_type": "clip_vision_model", "num_hidden_layers": 2}
    found = report(folder_with(model, {**llava, "text_config": QWEN, "vision_config": tower}))
    assert "the vision tower, and any rope in it" in found["not_checked"]
