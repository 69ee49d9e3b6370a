"""The probes of the `mtp.` patches."""

from __future__ import annotations

import importlib
from types import SimpleNamespace
from typing import Any

import torch

from rope_shim.compat import features, plugins
from rope_shim.compat.signatures import accepted
from rope_shim.core.packages import locate
from rope_shim.harness import configs, models, speculating, vendors, world
from rope_shim.harness.switches import switched_off
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm, reference
from rope_shim.probing.fixtures import checkpoints, drafts, workers
from rope_shim.probing.reference.scaling import TRAINED

LENGTH, ROT = "max_position_embeddings", "rot.weight"


@in_vllm()
def position_zero() -> Finding:
    vendors.leave_to(plugins.RBLN, plugins.ASCEND_WITH_COPIED_LAYER)
    predictor = drafts.build(models.model_module("deepseek_mtp").DeepSeekMultiTokenPredictor)
    given = drafts.inputs(start=0)
    logits, _ = drafts.draft_step(predictor, *given)
    return drafts.measure((logits, drafts.expected(predictor, *given)))


@in_vllm()
def ocr_mask() -> Finding:
    predictor = drafts.build(models.model_module("glm_ocr_mtp").GlmOcrMultiTokenPredictor)
    positions, embeddings, previous = drafts.inputs(start=0)
    want = drafts.expected(predictor, positions, embeddings * (positions != 0)[:, None], previous)
    shapes = (positions, positions.expand(3, -1))
    with switched_off("mtp.position-zero"):  # which takes the whole mask away
        got = [drafts.draft_step(predictor, each, embeddings, previous)[0] for each in shapes]
    return drafts.measure(*((each, want) for each in got))


@in_vllm()
def rot() -> Finding:
    vendors.leave_to(plugins.RBLN, plugins.ASCEND_WITH_ROT)
    module, targets = models.model_module("deepseek_mtp"), models.model_module("deepseek_v2")
    if not hasattr(targets, "GlmMoeDsaForCausalLM"):
        raise NotApplicable("this release has no GLM-5")
    settings = drafts.settings(layers=2, description={"is_rot_used": True})
    predictor = drafts.build(module.DeepSeekMultiTokenPredictor, settings)
    matrix = world.noise(drafts.WIDTH, drafts.WIDTH)
    norms = [(f"model.layers.{i}.enorm.weight", drafts.Norm().weight) for i in predictor.layers]
    with defect_if_raises(KeyError, ValueError):
        target = drafts.hollow_deepseek(targets.GlmMoeDsaForCausalLM, settings)
        target.load_weights([(ROT, matrix)])
    draft = drafts.hollow_deepseek(module.DeepSeekMTP, settings, model=predictor)
    draft.load_weights([(ROT, matrix), *norms])

    positions, embeddings, previous = drafts.inputs()
    turned = previous.cpu().double() @ matrix.cpu().double().T
    return drafts.measure(
        *(
            (
                drafts.draft_step(predictor, positions, embeddings, previous, step)[0],
                drafts.expected(predictor, positions, embeddings, turned, step=step),
            )
            for step in range(2)
        )
    )


@in_vllm()
def recycle_deepseek() -> Finding:
    vendors.leave_to(plugins.RBLN, plugins.KUNLUN, plugins.METAX)
    vendors.leave_to(plugins.ASCEND_WITH_OWN_LAYER, plugins.ASCEND_WITH_NORMED_STATE)
    return drafts.measure_state(models.model_module("deepseek_mtp").DeepSeekMultiTokenPredictor)


@in_vllm()
def recycle_glm() -> Finding:
    families = {
        "glm4_moe_mtp": "Glm4Moe",
        "glm4_moe_lite_mtp": "Glm4MoeLite",
        "glm_ocr_mtp": "GlmOcr",
    }
    found = [
        getattr(models.model_module(name), f"{family}MultiTokenPredictor")
        for name, family in families.items()
        if models.has_model(name)
    ]
    if not found:
        raise NotApplicable("this release has no MTP for GLM-4")
    return drafts.measure_state(*found)


@in_vllm()
def pangu_state() -> Finding:
    vendors.leave_to(plugins.RBLN, plugins.ASCEND_WITH_COPIED_LAYER)
    predictor = drafts.build(models.model_module("openpangu_mtp").OpenPanguMultiTokenPredictor)
    positions, embeddings, previous = drafts.inputs()
    with defect_if_raises(AttributeError):
        output = predictor(None, positions, previous, embeddings.clone())
    if isinstance(output, tuple):
        return Finding.check(False, "the draft returns a pair where one tensor is expected")
    want = drafts.expected(predictor, positions, embeddings, previous)
    return drafts.measure((predictor.compute_logits(output), want))


@in_vllm()
def exaone_residual() -> Finding:
    predictor_class = models.model_module("exaone4_5_mtp").Exaone4_5MultiTokenPredictor
    predictor = drafts.build(predictor_class)
    positions, embeddings, previous = drafts.inputs()
    with drafts.tiny_parts():
        got = predictor.forward(None, positions, previous, inputs_embeds=embeddings)
    attended = drafts.block_output(predictor.fc, positions, embeddings, previous)
    return drafts.measure((got, drafts.normed(attended + attended.cos())))  # its MLP is a cosine


def language_model_prefix() -> Finding:
    find = models.model_module("glm_ocr_mtp").get_spec_layer_idx_from_weight_name
    sizes = SimpleNamespace(num_hidden_layers=16, num_nextn_predict_layers=1)
    found = [
        find(sizes, f"model.language_model.layers.{layer}.enorm.weight") for layer in (15, 16, 17)
    ]
    return Finding.check(found == [None, 16, None], f"layers 15, 16 and 17 go to {found}")


def mimo_layer_index() -> Finding:
    draft_class = models.model_module("mimo_mtp").MiMoMTP
    if not hasattr(draft_class, "map_model_name_to_mtp_param_name"):
        raise NotApplicable("this release maps MiMo's names with a table")
    draft = models.hollow(draft_class, config=SimpleNamespace(num_hidden_layers=36))
    found = draft.map_model_name_to_mtp_param_name("model.mtp_layers.0.mlp.down_proj.weight")
    right = found == "model.mtp_layers.36.mtp_block.mlp.down_proj.weight"
    return Finding.check(right, f"the first MTP layer of 36-layer MiMo goes to {found}")


def target_rope() -> Finding:
    config, _ = checkpoints.deepseek()
    yarn = {"rope_type": "yarn", "factor": 4.0, TRAINED: config[LENGTH]}
    scaling: dict[str, Any] = {"rope_scaling": yarn}
    if features.config_has_rope_parameters():
        scaling = {"rope_parameters": {**yarn, "rope_theta": 1e4}}
    length = 4 * config[LENGTH]
    for kind, settings in (("yarn", scaling), ("default", {})):
        with speculating.server(config, {}, hf_overrides={**settings, LENGTH: length}) as server:
            draft = server.config.speculative_config.draft_model_config
            found = configs.settings(draft).get("rope_type", "default"), draft.max_model_len
        if found != (kind, length):
            return Finding.check(False, "the draft has a {} rope for {} tokens".format(*found))
    return Finding.check(True, "the draft has its target's rope and length")


def unquantised() -> Finding:
    config, weights = checkpoints.deepseek()
    config = {**config, "quantization_config": checkpoints.int8()}
    with speculating.server(config, weights) as server, speculating.int8_without_kernel():
        held = server.load_draft().model.layers["1"].mtp_block.self_attn.o_proj.weight
    stored = weights["model.layers.1.self_attn.o_proj.weight"]
    is_right = held.dtype == stored.dtype and held.equal(stored)
    return Finding.check(is_right, f"a layer stored as bfloat16 is held as {held.dtype}")


def embedding_head() -> Finding:
    config, weights = checkpoints.deepseek()
    head = "model.layers.1.shared_head.head.weight"
    config = {**config, "quantization_config": checkpoints.int8("re:.*")}
    without = {name: each for name, each in weights.items() if name != head}
    for whose, given, want in (
        ("its own", {**weights, head: -weights[head]}, -weights[head]),
        ("the target's", without, weights["lm_head.weight"]),
    ):
        with speculating.server(config, given) as server:
            got = server.attach_draft().model.layers["1"].shared_head.head.weight
        if not got[: len(want)].equal(want):
            return Finding.check(False, f"the draft should have {whose} head, and has not")
    return Finding.check(True, "the draft has its own head, or else the target's")


def ernie_norm() -> Finding:
    config, weights = checkpoints.ernie()
    with speculating.server(config, weights) as server:
        draft, state = server.load_draft(), 5 * weights["lm_head.weight"][:3]
    draft.model.logits_processor.forward = lambda head, hidden, *_: hidden
    more = accepted(draft.compute_logits, {"sampling_metadata": None})
    want = (
        state.double()
        / state.double().square().mean(-1, True).sqrt()
        * weights["model.norm.weight"]
    )
    draft.model.forward = lambda *_, **__: state
    carried = draft.forward(None, None, None)
    got = torch.stack((carried, draft.compute_logits(carried, **more)))
    return Finding.measured(reference.relative_error(got, want.expand_as(got)), 0.02)


def ernie_pairing() -> Finding:
    with speculating.server(*checkpoints.ernie()) as server:
        rope = server.load_draft().model.layers["1"].mtp_block.self_attn.rotary_emb
    pairs = "halves" if rope.is_neox_style else "neighbours"
    return Finding.check(not rope.is_neox_style, f"the draft pairs {pairs}")


@in_vllm()
def qwen_step() -> Finding:
    def layers(*inputs: Any, spec_step_idx: int = 0, **_: Any) -> Any:
        return (*inputs[5:], spec_step_idx)[0]  # by name, or after five tensors

    vars(layers)["num_mtp_layers"] = 2
    draft = models.hollow(models.model_module("qwen3_5_mtp").Qwen3_5MTP, model=layers)
    ran = [draft.forward(None, None, None, spec_step_idx=step) for step in range(2)]
    return Finding.check(ran == [0, 1], f"two steps run layers {ran}")


@in_vllm()
def qwen_fused_names() -> Finding:
    if not features.get_rope_takes_rope_parameters():
        raise NotApplicable("before 0.12 this draft cannot be imported without a GPU's Triton")
    fused = models.model_module("qwen3_next_mtp").Qwen3NextMTP.packed_modules_mapping
    said = " and ".join(fused["gate_up_proj"])
    return Finding.check(said == "gate_proj and up_proj", f"gate_up_proj is said to be {said}")


def step_layer_types() -> Finding:
    with speculating.server(*checkpoints.step()) as server, defect_if_raises(IndexError):
        server.load_draft()
    return Finding.check(True, "the draft is built and loaded")


def deepseek_fused_name() -> Finding:
    checkpoint = checkpoints.deepseek(low_rank_query=True)
    with speculating.server(*checkpoint) as server, defect_if_raises(KeyError):
        server.load_draft()
    return Finding.check(True, "the draft is built and loaded")


@in_vllm()
def recycle_minimax() -> Finding:
    if not locate(name := "vllm.models.minimax_m3.nvidia.mtp"):
        raise NotApplicable("this release has no MiniMax-M3")
    try:
        module = importlib.import_module(name)
    except AttributeError:
        raise NotApplicable("this release's MiniMax-M3 needs its compiled kernels") from None
    layer = models.hollow(
        module.MiniMaxM3MultiTokenPredictorLayer,
        enorm=torch.nn.Identity(),
        hnorm=torch.nn.Identity(),
        eh_proj=lambda both: (both[:, 16:], None),
        transformer_layer=lambda *, hidden_states, **_: (hidden_states.clone(), hidden_states),
        final_layernorm=lambda state: state / state.norm(dim=-1, keepdim=True),
    )
    state = world.noise(4, 16)
    carried = layer.forward(None, torch.arange(1, 5), state, world.noise(4, 16, seed=1))
    want = state.double() / state.double().norm(dim=-1, keepdim=True)
    return Finding.measured(reference.relative_error(carried, want))


def audit() -> Finding:
    config, weights = checkpoints.deepseek()
    quantised = {**config, "quantization_config": checkpoints.int8("re:.*")}
    del weights["model.layers.1.self_attn.o_proj.weight"]
    with speculating.server(quantised, weights) as server:
        said = server.complaints(server.load_draft)
    return Finding.check(bool(said), said[:120] or "a draft that lacks a matrix loads in silence")


def quantised() -> Finding:
    config, weights = checkpoints.with_int8_joint(checkpoints.deepseek())
    with speculating.server(config, weights) as server, speculating.int8_without_kernel():
        held = server.load_draft().model.layers["1"].eh_proj.weight
    is_right = held.dtype == torch.int8 and held.equal(weights["model.layers.1.eh_proj.weight"])
    return Finding.check(is_right, f"an `eh_proj` stored as int8 is held as {held.dtype}")


def first_draft() -> Finding:
    if not locate("vllm.worker.model_runner") or locate("vllm.config.speculative"):
        raise NotApplicable("this release's proposer is called in another way")
    with speculating.server(*checkpoints.deepseek()) as server:
        try:
            proposer = speculating.proposer_for(server.config, server.target())
        except AttributeError as error:
            if "embed_tokens" not in str(error):
                raise NotApplicable("this release's proposer needs its compiled kernels") from None
            return Finding.check(False, str(error))
        if not locate("vllm.v1.attention.backends.tree_attn"):
            return Finding.check(True, "the draft is attached")
        with defect_if_raises(UnboundLocalError):
            drafted = drafts.propose_without_attention(proposer)
    return Finding.check(drafted.shape == (1, 1), f"it drafts {drafted.tolist()}")


def token_count() -> Finding:
    config = {**checkpoints.deepseek()[0], "num_nextn_predict_layers": 2}
    asked = {"num_speculative_tokens": None, "model": speculating.SAME_FOLDER}
    with defect_if_raises(TypeError), speculating.server(config, {}, asked) as server:
        count = server.config.speculative_config.num_speculative_tokens
    return Finding.check(count == 2, f"two MTP layers draft {count} tokens")


def trained_rope() -> Finding:
    rope = {"rope_type": "default", "rope_theta": 1e7}
    copied = {**rope, "partial_rotary_factor": 0.25}
    config = vars(drafts.read_speculators(checkpoints.from_speculators("eagle3", copied)))
    is_new = features.config_has_rope_parameters()
    found = (
        config["rope_parameters"] if is_new else {**rope, "rope_theta": config.get("rope_theta")}
    )
    return Finding.check(found == rope, f"the draft's rope has {found}")


def speculators_settings() -> Finding:
    more = {"norm_output": True, "eagle_aux_hidden_state_layer_ids": [1, 2, 3, 4]}
    document = checkpoints.from_speculators("eagle3", {"rope_type": "default"}, **more)
    parsed = drafts.read_speculators(document)
    if not hasattr(parsed, "extract_transformers_pre_trained_config"):
        raise NotApplicable("this release's EAGLE3 has none of these settings")
    config = vars(parsed)
    lost = [key for key in ("norm_output", "num_aux_hidden_states") if not config.get(key)]
    return Finding.check(not lost, f"the draft's config lacks {' and '.join(lost) or 'nothing'}")


@in_vllm()
def dflash_pairing() -> Finding:
    choose = getattr(models.model_module("qwen3_dflash"), "dflash_target_rope_is_neox_style", None)
    if choose is None:
        raise NotApplicable("this release does not ask the target for its pairing")
    served = models.hollow(torch.nn.Module, rope=models.make_rope(64, 64, {}, neox=False))
    pairs = "neighbours" if choose(served) is False else "halves"
    return Finding.check(pairs == "halves", f"the draft would pair {pairs}")


def reload() -> Finding:
    config, weights = checkpoints.deepseek()
    with speculating.server(config, weights) as server:
        worker = workers.worker(server)
        if not hasattr(worker, "reload_weights") or speculating.runner_reloads_drafts():
            raise NotApplicable("this release has no such reload, or its runner sees to the draft")
        layer = worker.model_runner.drafter.model.model.layers["1"]
        before = {name: each.detach().clone() for name, each in layer.named_parameters()}
        for each in layer.parameters():
            each.data.zero_()
        with (
            workers.device_steps_left_out(worker, "reload_weights"),
            workers.without_repacking(layer),
        ):
            worker.reload_weights()
    is_right = all(each.equal(before[name]) for name, each in layer.named_parameters())
    return Finding.check(is_right, f"the draft {'has' if is_right else 'lacks'} its weights again")


def empty_draft() -> Finding:
    with speculating.server(*checkpoints.deepseek()) as server, workers.warnings() as heard:
        worker = workers.worker(server)
        with workers.device_steps_left_out(worker, "sleep", "wake_up", "execute_model"):
            worker.sleep(level=2)
            for each in worker.model_runner.drafter.model.parameters():
                each.data.zero_()
            worker.wake_up()
            worker.execute_model(None)
    said = "".join(each for each in heard if "sleep" in each)
    return Finding.check(
        bool(said), said[:120] or "a draft that a sleep has emptied runs in silence"
    )


def dead_draft() -> Finding:
    with speculating.server(checkpoints.deepseek()[0], {}) as server, workers.warnings() as heard:
        workers.serve_requests(workers.scheduler(server), 20, [0] * 100)
    return Finding.check(
        bool(heard), "".join(heard)[:120] or "2,000 drafts are rejected in silence"
    )
