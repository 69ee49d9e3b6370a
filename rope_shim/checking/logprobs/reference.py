"""A miniature's log-probs in transformers: exact, with a dtype's rounding, and with a fault."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rope_shim.checking.differences import Expectation
from rope_shim.checking.logprobs import media, weights
from rope_shim.checking.logprobs.drafter import Drafter
from rope_shim.checking.logprobs.plan import Answer, Plan
from rope_shim.checking.read import spellings
from rope_shim.checking.read.rope_specs import read_specs
from rope_shim.checking.result import NotCompared
from rope_shim.checking.scores import in_transformers, readings
from rope_shim.core.swaps import Function

FAULT = "every other token is three positions late"
Reading = tuple[tuple[str, ...], "Expectation | None"]
_ATTENTION = "scaled_dot_product_attention"
_PRODUCTS = {_ATTENTION, "linear", "matmul", "__matmul__", "bmm", "baddbmm", "conv2d", "conv3d"}
_CACHE_TYPES = {"fp8": "float8_e4m3fn", "fp8_e4m3": "float8_e4m3fn", "fp8_e5m2": "float8_e5m2"}
_UNQUANTISED = ("auto", "bfloat16", "float16")
_MOST_SCORES = 2**25  # for each head at once


class Reference:
    WAYS = ("exact", "rounded", "faulty")

    def __init__(self, plan: Plan, dtype: str, cache_dtype: str) -> None:
        self._plan, self._exact = plan, weights.build(plan.meant)
        # An accelerator may multiply float32 with float16's ten bits.
        self._dtype = torch.bfloat16 if "bfloat16" in (dtype, cache_dtype) else torch.float16
        self._rounded = copy.deepcopy(self._exact)
        for weight in self._rounded.parameters():  # its frequencies stay in float32, as vLLM's do
            weight.data = weight.data.to(self._dtype)
        self._cache_dtype = _cache_type(cache_dtype, self._exact)
        self.is_quantised = self._cache_dtype is not None
        served = plan.options["max_model_len"]
        filled = in_transformers.text_part(self._exact.config).to_dict()
        self._specs = read_specs(spellings.text_config(plan.meant), filled, served)
        self.readings = readings.of(self._specs, served)
        self._known: dict[Any, torch.Tensor] = {}

    def covering(self, prefix: list[int], longer: list[int]) -> list[int]:
        """The longer sequence, if its log-probs begin with those of the prefix."""
        return prefix if len(prefix) <= self._plan.switch < len(longer) else longer

    def logprobs(self, how: str, reading: Reading, tokens: Sequence[int], kind: str = "") -> Any:
        """[position, vocabulary]. `how` is one of `WAYS`, and `kind` is of the media, if any."""
        key = (how, reading[0], tuple(tokens))
        if key not in self._known:
            with in_transformers.or_not_compared("run the model"), torch.no_grad():
                self._known[key] = self._run(how, reading, tokens, kind)
        return self._known[key]

    def draft_logprobs(self, how: str, reading: Reading, answer: Answer) -> torch.Tensor:
        """The same for the MTP layer, whose later steps follow the prompt."""
        drafter = self._drafters[how == "rounded"]
        ids = torch.tensor([answer.tokens[: answer.prompt_length]])
        positions = torch.arange(len(answer.tokens) - 1)
        rounding = _Rounding(self._cache_dtype) if how == "rounded" else nullcontext()
        table = readings.applied(drafter.served, self._specs, reading[1], is_own=not reading[0])
        running = in_transformers.or_not_compared("run the model")
        with running, table, weights.without_silent_parts(drafter.served), rounding:
            output = drafter.served.get_decoder()(input_ids=ids, use_cache=False)
            positions += positions % 2 * 3 * (how == "faulty")
            logits = drafter.logits(output.last_hidden_state[0], answer.tokens[1:], positions)
        return logits.float().log_softmax(-1)

    @cached_property
    def _drafters(self) -> tuple[Drafter, Drafter]:
        exact, rounded = (Drafter(self._plan.meant, each) for each in (self._exact, self._rounded))
        for weight in rounded.parameters():
            weight.data = weight.data.to(self._dtype)
        return exact, rounded

    def _run(self, how: str, reading: Reading, tokens: Sequence[int], kind: str) -> torch.Tensor:
        whole = self._rounded if how == "rounded" else self._exact
        model, (ids, expectation) = getattr(whole, "thinker", whole), reading
        if expectation and not ids:  # its table follows each sequence's length
            expectation = replace(expectation, served=len(tokens))
        given = {
            "input_ids": torch.tensor([tokens]),
            "position_ids": torch.arange(len(tokens))[None],
        }
        if kind:
            given = media.inputs(self._plan, kind, model.config, tokens)
        if how == "faulty":
            given["position_ids"] = given["position_ids"] + torch.arange(len(tokens)) % 2 * 3
        chunk = max(_MOST_SCORES // len(tokens), 1)
        rounding = _Rounding(self._cache_dtype) if how == "rounded" else nullcontext()
        is_own = not ids and chunk >= len(tokens)
        table = readings.applied(whole, self._specs, expectation, is_own=is_own)
        with table, weights.without_silent_parts(model), rounding:
            logits = torch.cat(list(_in_chunks(model, given, chunk)))
        return logits.float().log_softmax(-1).to(logits.dtype).float()


def _in_chunks(model: Any, given: dict[str, Any], chunk: int) -> Iterator[torch.Tensor]:
    ids, cache = given["input_ids"], None
    for start in range(0, ids.shape[1], chunk):
        part = slice(start, start + chunk)
        output = model(
            **{**given, **{key: given[key][..., part] for key in ("input_ids", "position_ids")}},
            # Without a mask, transformers takes a jump in the positions for a new sequence.
            attention_mask=torch.ones_like(ids[:, : part.stop]),
            use_cache=chunk < ids.shape[1],
            past_key_values=cache,
        )
        cache = output.past_key_values if chunk < ids.shape[1] else None
        yield output.logits[0]


def _cache_type(name: str, whole: Any) -> torch.dtype | None:
    if name in _UNQUANTISED:
        return None
    text = in_transformers.text_part(whole.config)
    is_plain = text._attn_implementation == "sdpa" and not getattr(text, "kv_lora_rank", None)
    if not (is_plain and name in _CACHE_TYPES):
        raise NotCompared(f"no limit can be measured for this model with a {name} KV cache")
    return getattr(torch, _CACHE_TYPES[name])


class _Rounding(TorchFunctionMode):  # type: ignore[misc]
    """Sums products in float32 and rounds the result, as a device does. Few CPUs do that fast."""

    def __init__(self, cache_dtype: torch.dtype | None) -> None:
        super().__init__()
        self._cache_dtype = cache_dtype

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name not in _PRODUCTS or not args:
            return function(*args, **kwargs)
        dtype = args[0].dtype
        if name == _ATTENTION and self._cache_dtype:  # some kernels quantise the query too
            args = (*(each.to(self._cache_dtype) for each in args[:3]), *args[3:])
        widened = {key: _widened(each) for key, each in kwargs.items()}
        return function(*map(_widened, args), **widened).to(dtype)


def _widened(value: Any) -> Any:
    return value.float() if torch.is_tensor(value) and value.is_floating_point() else value
