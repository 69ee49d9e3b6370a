"""The probes of the `gaudi.` patches."""

from __future__ import annotations

import importlib
import math
from contextlib import suppress
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch

from rope_shim.compat import features
from rope_shim.compat.gaudi import runner_builds_mrope_positions
from rope_shim.core.errors import ShimError
from rope_shim.core.packages import locate
from rope_shim.harness import stubs, world
from rope_shim.harness.stubs import replaced
from rope_shim.probing import Finding, NotApplicable, defect_if_raises, in_vllm, reference
from rope_shim.probing.fixtures import gaudi, optimum_habana, saved_by_5
from rope_shim.probing.reference.scaling import Spec


def fresh_cos_sin() -> Finding:
    with world.vllm_context("all") as config:
        shifted, unprepared = gaudi.make_rope({}), gaudi.make_rope({})
        if not hasattr(shifted, "prepare_cos_sin"):
            raise NotApplicable("this vLLM gathers cos and sin on every call")
        with replaced(config, "speculative_config", object()):
            drafting = gaudi.make_rope({})
        positions = world.spread_positions(100, 2, 1)
        drafting.prepare_cos_sin(positions)
        shifted.prepare_cos_sin(positions)
        errors = [gaudi.error(shifted, positions, offsets=torch.full_like(positions, 7))]
        with defect_if_raises(AttributeError):
            for rope in (drafting, unprepared):
                errors += [gaudi.error(rope, positions + step) for step in range(3)]
    return Finding.measured(max(errors))


@in_vllm("all")
def position_shapes() -> Finding:
    rope, freqs = gaudi.make_rope(gaudi.LINEAR), gaudi.FREQS / 2
    batch = world.spread_positions(100, 2, 3)
    with defect_if_raises(IndexError, RuntimeError):
        errors = [gaudi.error(rope, batch.flatten(), freqs)]
        for positions in (batch, batch.flatten()):
            errors.append(gaudi.error(rope, positions, freqs, offsets=positions % 5))
    return Finding.measured(max(errors))


@in_vllm("all")
def optional_key() -> Finding:
    rope = gaudi.make_rope(gaudi.LINEAR)
    positions, query = world.spread_positions(100, 2, 3), world.noise(2, 3, 2 * gaudi.HEAD_SIZE)
    want = reference.rotate(query, positions, gaudi.FREQS / 2, gaudi.HEAD_SIZE)
    with defect_if_raises(AttributeError):
        got, _ = rope(positions, query, None)
    return Finding.measured(reference.relative_error(got, want))


@in_vllm("all")
def mrope_interleaved() -> Finding:
    if not features.mrope_has_interleaving(features.rotary_module()):
        raise NotApplicable("this vLLM has no interleaved MRoPE")
    spec = Spec(32, 128, {"mrope_section": [6, 5, 5], "mrope_interleaved": True})
    positions, query = world.spread_positions(100, 3, 6), world.noise(2, 3, 2 * spec.head_size)
    want = reference.rotate(query, positions, gaudi.FREQS, spec.head_size, axes=spec.axes)
    got, _ = gaudi.make_rope(dict(spec.settings))(positions, query.clone(), query.clone())
    return Finding.measured(reference.relative_error(got, want))


def mrope_prefill() -> Finding:
    home = "vllm_gaudi.v1.worker.hpu_model_runner"
    runner_class: Any = importlib.import_module(home).HPUModelRunner if locate(home) else None
    if not (lay_out := getattr(runner_class, "_align_and_pad_mrope_positions", None)):
        raise NotApplicable("there is no vllm-gaudi runner with MRoPE here")
    prompt = torch.tensor([[0, 1, 1], [0, 1, 1], [0, 1, 2]], device="cpu")
    request = SimpleNamespace(mrope_positions=prompt, mrope_position_delta=0)
    runner = SimpleNamespace(requests={"a": request, "b": request})
    with defect_if_raises(RuntimeError):
        got = lay_out(runner, ["a", "b"], [0, 1], [2, 3], (2, 4), -1)
    want = [[0, 1, -1, -1, 1, third, 3, -1] for third in (1, 1, 2)]
    return Finding.check(got.tolist() == want, "two prompts in a batch, one of them resumed")


def longrope() -> Finding:
    long_factor = [1.0 + pair for pair in range(gaudi.HEAD_SIZE // 2)]
    parameters = {
        "rope_type": "longrope",
        "original_max_position_embeddings": 32,
        "short_factor": [1.0] * len(long_factor),
        "long_factor": long_factor,
    }
    model = SimpleNamespace(max_model_len=gaudi.LENGTH)
    with world.vllm_context("all") as config:
        with replaced(config, "model_config", model):
            rope = gaudi.make_rope(parameters)
        positions = 40 + world.spread_positions(60, 2, 3)
        if hasattr(rope, "prepare_cos_sin"):
            rope.prepare_cos_sin(positions)
        freqs = gaudi.FREQS / torch.tensor(long_factor, device="cpu")
        gain = math.sqrt(1 + math.log(gaudi.LENGTH / 32) / math.log(32))
        with defect_if_raises(IndexError, RuntimeError):
            return Finding.measured(gaudi.error(rope, positions, freqs, gain=gain))


@in_vllm("all")
def all_rotary() -> Finding:
    """A float32 table, by which the vendor's path turns a bfloat16 query into float32."""
    rope = gaudi.make_rope(gaudi.LINEAR)
    positions = world.spread_positions(100, 2, 3)
    query = world.noise(2, 3, 2 * gaudi.HEAD_SIZE).to(torch.bfloat16)
    got, _ = rope(positions, query, query.clone())
    if got.dtype != query.dtype:
        return Finding.check(False, f"a {query.dtype} query came back as {got.dtype}")
    want = reference.rotate(query, positions, gaudi.FREQS / 2, gaudi.HEAD_SIZE)
    return Finding.measured(reference.relative_error(got, want), limit=0.02)


def runner_wrapper() -> Finding:
    base = locate("vllm.worker.hpu_worker") and importlib.import_module(
        "vllm.worker.model_runner_base"
    )
    wrapper: Any = getattr(base, "ModelRunnerWrapperBase", None)
    if wrapper is None:
        raise NotApplicable("this vLLM gives no wrapper to an HPU worker")

    from vllm.worker import hpu_worker

    config = mock.Mock(speculative_config=None)
    config.model_config.configure_mock(trust_remote_code=False, is_encoder_decoder=False)
    config.parallel_config.tensor_parallel_size = 1
    runner = object()
    with replaced(hpu_worker, "HPUModelRunner", lambda **_: runner):
        hpu_worker.HPUWorker(config, 0, 0, "", True)  # a crash here is not the defect
        with defect_if_raises(TypeError):
            built = hpu_worker.HPUWorker(config, 0, 0, "", True, wrapper).model_runner
    wrapped = isinstance(built, wrapper) and built.model_runner is runner
    return Finding.check(wrapped, f"the runner is {'' if wrapped else 'not '}wrapped once")


def mrope_refused() -> Finding:
    if not locate("vllm.worker.hpu_model_runner"):
        raise NotApplicable("this vLLM has no HPU runner of its own")
    from vllm.worker import hpu_model_runner

    if runner_builds_mrope_positions(hpu_model_runner):
        raise NotApplicable("this HPU runner builds MRoPE positions")

    class Accepted(Exception):
        """Stops the real constructor at its first line, before it claims a device."""

    def stop(*args: Any, **kwargs: Any) -> None:
        raise Accepted

    config = SimpleNamespace(model_config=SimpleNamespace(model="a model", uses_mrope=True))
    with replaced(hpu_model_runner.ModelRunnerBase, "__init__", stop), suppress(Accepted):
        try:
            hpu_model_runner.HPUModelRunner(vllm_config=config)
        except ShimError:
            return Finding.check(True, "an MRoPE model is refused")
    return Finding.check(False, "an MRoPE model is accepted, and would get wrong positions")


def optimum_linear() -> Finding:
    config = optimum_habana.config({"rope_type": "linear", "factor": 4.0})
    return Finding.measured(optimum_habana.error(config, 100, 200))


def optimum_dynamic() -> Finding:
    config = optimum_habana.config({"rope_type": "dynamic", "factor": 4.0})
    return Finding.measured(optimum_habana.error(config, 200, 100))


def optimum_longrope() -> Finding:
    factors = {"short_factor": [1.5] * 8, "long_factor": [1.0 + pair for pair in range(8)]}
    settings = {"rope_type": "longrope", **factors}
    config = optimum_habana.config(settings, original_max_position_embeddings=32)
    return Finding.measured(optimum_habana.error(config, 33, 32))


def optimum_precision() -> Finding:
    return Finding.measured(
        optimum_habana.error(optimum_habana.config(), 1024, dtype=torch.bfloat16)
    )


def optimum_spelling() -> Finding:
    from optimum.habana.transformers import modeling_utils
    from transformers import AutoConfig

    # Its own steps would change transformers for the probes that follow.
    with stubs.left_out(modeling_utils.adapt_transformers_to_gaudi):
        modeling_utils.adapt_transformers_to_gaudi()
    return saved_by_5.measure(lambda path: SimpleNamespace(config=AutoConfig.from_pretrained(path)))
