"""The audit is silent on a right load, and names what is wrong with any other."""

import json
import re
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

from rope_shim.core.errors import Refusal
from rope_shim.harness import configs, models, speculating, world
from rope_shim.harness.switches import switched, switched_off
from rope_shim.patches.mtp import _complaints, _load_record, _stored
from rope_shim.probing import NotApplicable
from rope_shim.probing.fixtures import checkpoints
from tests.patches.conftest import requires
from tests.patches.draft_families import FAMILIES

pytestmark = requires("mtp.audit")
LAYER = "model.layers.1"
# vLLM then skips its own check of the weights, as it does for most published MTP checkpoints.
QUANTISED = {"quantization_config": checkpoints.int8("re:.*")}


def said_of(make, change=lambda weights: None, more=QUANTISED, speculative=None):
    try:
        config, weights = make()
        change(weights)
        with speculating.server({**config, **more}, weights, speculative) as server:
            return server.complaints(server.attach_draft)
    except NotApplicable as reason:
        pytest.skip(str(reason))


def without(ending):
    return lambda weights: weights.pop(next(name for name in weights if name.endswith(ending)))


@pytest.mark.parametrize("more", [{}, QUANTISED], ids=["plain", "quantised"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_right_checkpoint_loads_in_silence(family, more):
    assert said_of(FAMILIES[family], more=more) == ""


@pytest.mark.parametrize("family", FAMILIES)
def test_a_missing_matrix_is_named(family):
    said = said_of(FAMILIES[family], without("o_proj.weight"))
    assert "nothing filled" in said
    assert "o_proj.weight" in said


@pytest.mark.parametrize(
    ("family", "ending", "parameter"),
    [("ERNIE 4.5", "k_proj.weight", "qkv_proj"), ("GLM-4.5", "experts.1.down_proj.weight", "w2_")],
)
def test_a_missing_part_of_a_fused_parameter_is_named(family, ending, parameter):
    assert re.search(rf"nothing filled \S*{parameter}", said_of(FAMILIES[family], without(ending)))


@pytest.mark.parametrize("where", ["another folder", "the same, with a slash"])
def test_a_whole_draft_is_right_wherever_it_lies(where, tmp_path):
    config, weights = checkpoints.deepseek()
    for folder in (tmp_path, tmp_path / "other"):
        folder.mkdir(exist_ok=True)
        save_file(weights, folder / "model.safetensors")
    with world.alone_on_cpu(), torch.device("cpu"):
        target, _ = (
            configs.parse_in(each, config, dtype="bfloat16")
            for each in (tmp_path, tmp_path / "other")
        )
        draft = f"{tmp_path}/other" if where == "another folder" else f"{tmp_path}/"
        with speculating.serving(target, {"model": draft}) as vllm_config:
            server = speculating.Server(vllm_config, weights)
            assert server.complaints(server.load_draft) == ""


def test_a_checkpoint_with_no_mtp_weights():
    def strip(weights):
        for name in [name for name in weights if "mtp" in name]:
            del weights[name]

    assert "has no MTP weights" in said_of(checkpoints.ernie, strip)


def test_floats_cast_to_integers_are_named_and_the_patch_prevents_it():
    everything = {"quantization_config": checkpoints.int8()}
    assert said_of(checkpoints.ernie, more=everything) == ""
    with switched_off("mtp.unquantised"), speculating.int8_without_kernel():
        assert "floats were cast" in said_of(checkpoints.ernie, more=everything)


def test_a_stray_shard_does_not_hide_the_stored_types(tmp_path):
    save_file({"mtp.fc.weight": torch.zeros(1)}, tmp_path / "model.safetensors")
    (tmp_path / "left-over.safetensors").write_bytes(b"cut")
    model = SimpleNamespace(model=str(tmp_path), hf_config=SimpleNamespace(model_type=""))
    spec = SimpleNamespace(method="draft_model", draft_model_config=model)
    assert _stored.types_of(spec, None) == {"mtp.fc.weight": "F32"}


def test_a_layer_that_is_really_quantised_stays_so():
    types = {
        "mtp.fc.weight": "BF16",
        "mtp.layers.0.self_attn.q_proj.weight": "I8",
        "mtp.layers.0.self_attn.q_proj.weight_scale": "BF16",
        "mtp.layers.0.mlp.shared_expert.gate_proj.weight": "BF16",
        "mtp.layers.0.mlp.experts.0.gate_proj.weight": "F8_E4M3",
    }
    plain = ["model.fc", "model.layers.0.mlp.shared_expert.gate_up_proj"]
    quantised = ["model.layers.0.self_attn.qkv_proj", "model.layers.0.mlp.experts", ""]
    assert [name for name in (*plain, *quantised) if _stored.is_plain(name, types)] == plain


def test_an_unused_weight_is_named_unless_its_whole_layer_is_left_out():
    names = [f"model.layers.{n}.{each}.weight" for n in (61, 62) for each in ("enorm", "other")]
    assert _complaints.unused_weights(names, {names[0]}) == [names[1]]
    assert _complaints.unused_weights(names, set()) == names


def complaints_of(model, write):
    """Of a whole model as a draft for 32,768 tokens, whose loader does `write`."""
    served = SimpleNamespace(max_model_len=2**15, hf_config=SimpleNamespace(model_type=""))
    spec = SimpleNamespace(method="draft_model", draft_model_config=served)
    spec.target_model_config, load = served, _load_record.Load(model, spec)
    model.load_weights = lambda weights: [write(weight) for _, weight in weights]
    with torch.no_grad():
        _load_record._watch(load, lambda: model.load_weights([("weight", torch.ones(()))]))
    return [name for each in _complaints.about(load, None) for name in each.names or [each.text]]


def holding(**parts):
    return models.hollow(torch.nn.Module, **parts)


@pytest.mark.parametrize(("filled", "missed"), [(32, []), (31, ["experts.w2_weight"])])
def test_experts_that_are_written_at_once_may_be_padded(filled, missed):
    model = holding(experts=holding(w2_weight=(padded := torch.nn.Parameter(torch.ones(32, 8, 8)))))
    assert complaints_of(model, padded.data[:filled, :7, :7].copy_) == missed


@pytest.mark.parametrize(("path", "is_short"), [("visual", False), ("language_model", True)])
def test_a_towers_rope_needs_no_row_for_each_token(path, is_short):
    model = holding(**{path: holding(cos_sin_cache=torch.ones(8192, 1))})
    assert bool(complaints_of(model, torch.clone)) == is_short


@pytest.mark.parametrize("borrows", [True, False])
def test_a_layer_that_borrows_its_keys_needs_only_its_queries(borrows):
    fused = holding(weight=torch.nn.Parameter(torch.ones(3, 8)), output_partition_sizes=[1] * 3)
    attention = holding(qkv_proj=fused, k_norm=torch.nn.RMSNorm(8), is_kv_shared_layer=borrows)
    missed = complaints_of(holding(attention=attention), fused.weight.data[:1].copy_)
    assert len(missed) == (0 if borrows else 2)


def test_strict_mode_refuses():
    config, weights = checkpoints.deepseek()
    del weights[f"{LAYER}.enorm.weight"]
    with (
        switched(ROPE_SHIM_STRICT="1"),
        speculating.server({**config, **QUANTISED}, weights) as server,
        pytest.raises(Refusal, match="enorm"),
    ):
        server.load_draft()


def test_a_later_load_in_buckets_is_not_audited():
    from vllm.model_executor.model_loader import get_model_loader

    config, weights = checkpoints.deepseek()
    del weights[f"{LAYER}.enorm.weight"]
    with speculating.server({**config, **QUANTISED}, weights) as server:
        loaded, spec = [], server.config.speculative_config
        assert "enorm" in server.complaints(lambda: loaded.append(server.load_draft()))
        (draft,) = loaded
        loader = get_model_loader(server.config.load_config)
        assert not server.complaints(lambda: loader.load_weights(draft, spec.draft_model_config))


def test_an_eagle_draft_is_audited_too_and_gets_rows_for_the_served_length(tmp_path):
    target = {**checkpoints.SIZES, "architectures": ["LlamaForCausalLM"], "model_type": "llama"}
    del target["num_nextn_predict_layers"]
    layer = checkpoints.under("layers.0", checkpoints.ATTENTION, checkpoints.MLP)
    norm = {"layers.0.post_attention_layernorm": checkpoints.ROW, "fc": (128, 256)}
    (tmp_path / "config.json").write_text(json.dumps({**target, "torch_dtype": "bfloat16"}))
    served = {**target, "max_position_embeddings": 1024}, checkpoints.filled(checkpoints.TRUNK)
    eagle = {"method": "eagle", "model": str(tmp_path)}

    save_file(checkpoints.filled(layer, norm), tmp_path / "model.safetensors")
    assert said_of(lambda: served, more={}, speculative=eagle) == ""
    with speculating.server(*served, eagle) as server:
        assert len(server.load_draft().model.layers[0].self_attn.rotary_emb.cos_sin_cache) >= 1024
    save_file(checkpoints.filled(layer), tmp_path / "model.safetensors")
    assert "fc.weight" in said_of(lambda: served, more={}, speculative=eagle)


def on_one_rank(rank, store, results):
    from vllm import distributed

    with world.as_cpu_platform(), world.vllm_context():
        distributed.init_distributed_environment(2, rank, f"file://{store}", rank, backend="gloo")
        distributed.initialize_model_parallel(2, 1, backend="gloo")
    changes = (lambda weights: None, without("o_proj.weight"))
    results.put([said_of(checkpoints.deepseek, change) for change in changes])


def test_with_two_tensor_parallel_ranks(tmp_path):
    assert said_of(checkpoints.deepseek) == ""  # a rank could not pass on a skip
    results = torch.multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(on_one_rank, (tmp_path / "store", results), nprocs=2)
    for right, lacking in (results.get(), results.get()):
        assert right == ""
        assert "o_proj.weight" in lacking
