"""The probes of the `ascend.` patches."""

from __future__ import annotations

from functools import partial
from types import SimpleNamespace

import torch

from rope_shim.compat.ascend import has_shared_buffer, has_triton, is_310p
from rope_shim.compat.serving import current_config
from rope_shim.compat.signatures import mentions
from rope_shim.harness import world
from rope_shim.harness.stubs import replaced
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, reference
from rope_shim.probing.fixtures import ascend, ascend_indexer, ropes
from rope_shim.probing.fixtures.op_count import count_ops


def rope_310p() -> Finding:
    ascend.require_chip(on_310p=True)
    return ascend.worst(ascend.plain_faults())


def mrope_310p() -> Finding:
    ascend.require_chip(on_310p=True)
    return ascend.worst(ascend.mrope_faults())


def rope_910b() -> Finding:
    ascend.require_chip(on_310p=False)
    return ascend.worst(ascend.faults_910b(), limit=0.02)


def triton_width() -> Finding:
    ascend.require_chip(on_310p=False)
    with ascend.fresh_worker() as ops:
        if not (has_triton(ops) and hasattr(ops, "rope_forward_triton")):
            raise NotApplicable("this install has no Triton kernel for plain RoPE")
    shapes = ((96, 96, True), (128, 80, False))
    run = partial(ascend.run_plain, dtype=torch.bfloat16)
    cases = {f"{w} of {h}": partial(run, head=h, width=w, neox=neox) for h, w, neox in shapes}
    return ascend.worst({**cases}, limit=0.02)


def mrope_gptj() -> Finding:
    ascend.require_chip(on_310p=False)
    return ascend.worst({"GPT-J pairing": lambda: ascend.run_mrope(neox=False)})


def yarn_settings() -> Finding:
    ascend.require_yarn_settings()
    findings = []
    for settings in ({}, {"truncate": False}):
        with ascend.fresh_worker() as ops, defect_if_raises(TypeError):
            rope = ascend.yarn(ops, ropes.YARN, **settings)
        findings.append(ropes.measure(rope.forward_native, ropes.YARN.but(**settings)))
    return ropes.worst(*findings)


def yarn_draft() -> Finding:
    with ascend.fresh_worker(speculating=True) as ops:
        if not hasattr(ops, "AscendYaRNRotaryEmbedding"):
            raise NotApplicable("this vllm-ascend has no YaRN class")
        rope = ascend.yarn(ops, ropes.YARN)
    is_read = mentions(ops.AscendRotaryEmbedding.forward_oot, "use_mtp")
    is_missing = is_read and not hasattr(rope, "use_mtp")
    return Finding.check(
        not is_missing, f"`use_mtp` is {'missing' if is_missing else 'not missed'}"
    )


def optional_key() -> Finding:
    ascend.require_chip(on_310p=False)
    run = partial(ascend.run_plain, with_key=False, dtype=torch.bfloat16)
    return ascend.worst({"no key": run}, limit=0.02)


def indexer_pairing() -> Finding:
    return Finding.measured(ascend_indexer.worst_error())


def mla_tables() -> Finding:
    with ascend.fresh_worker() as ops:
        if has_shared_buffer(ops):
            raise NotApplicable("this vllm-ascend records those tables as the rope is built")
        with replaced(current_config(), "model_config", SimpleNamespace(use_mla=True)):
            rope = ascend.plain_class()(64, 64, 32, 10000, False, torch.float32)
    with defect_if_raises(AttributeError):
        got = torch.stack((rope.cos_cached[31], rope.sin_cached[31]))
    angles = (31 * reference.frequencies(64, 10000)).repeat(2)
    return Finding.measured(
        reference.relative_error(got, torch.stack((angles.cos(), angles.sin())))
    )


def apply_rotary() -> Finding:
    errors = []
    with ascend.fresh_worker() as ops:
        if not hasattr(ops, "AscendApplyRotaryEmb"):
            raise NotApplicable("this vllm-ascend has no ApplyRotaryEmb")
        positions, x = world.spread_positions(64, 5), world.noise(5, 2, 128)
        for neox, width in ((False, 128), (True, 64)):
            freqs = reference.frequencies(width, 10000)
            angles = (positions.cpu()[:, None] * freqs).float().to(x.device)
            layer = ops.AscendApplyRotaryEmb(is_neox_style=neox)
            with defect_if_raises(RuntimeError):
                got = layer.forward_oot(x.clone(), angles.cos(), angles.sin())
            want = reference.rotate(x, positions, freqs, 128, neox=neox)
            errors.append(reference.relative_error(got, want))
    return Finding.measured(max(errors))


def all_rotary() -> Finding:
    """Passes when a call that the default patches leave alone is ours, and is one launch."""
    with ascend.fresh_worker() as module:
        is_refreshed = not has_shared_buffer(module)
    if is_310p() and not is_refreshed:
        # The vendor calls the same op here, but from a table that it does not refresh.
        return ascend.worst({"positions moved in place": lambda: ascend.run_plain(moved=7)})
    # Beside a draft, our MRoPE works in place, and so by another op than the vendor's.
    on_910b = partial(ascend.run_mrope, drafting=True)
    run = partial(ascend.run_plain, neox=False) if is_310p() else on_910b
    run()  # the one-time check is a launch too
    with count_ops() as ops:
        finding = ascend.worst({"a usual call": run})
    launches = ops["npu_apply_rotary_pos_emb"]
    if finding.outcome != "right":
        return finding
    return Finding.check(launches == 1, f"{launches} launch(es) of npu_apply_rotary_pos_emb")
