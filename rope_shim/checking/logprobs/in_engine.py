"""The job that serves a miniature and asks it for log-probs, inside a child process."""

from __future__ import annotations

import importlib
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import rope_shim
from rope_shim.checking import blame
from rope_shim.checking.logprobs import listening
from rope_shim.checking.logprobs.plan import (
    BATCH,
    CACHE,
    DECODE,
    DECODED,
    DRAFT,
    DRAFT_CACHE,
    LONG,
    PLAIN_TOKENS,
    Answer,
    Plan,
    prompt,
)
from rope_shim.checking.read import serve_line
from rope_shim.checking.read.limits import BadInput
from rope_shim.checking.result import NotCompared
from rope_shim.harness.process import Send

Event = dict[str, Any]
_LIKELIEST = 5  # with these, even one position tells a fault from noise
_CACHE_HITS = 32


def run(request: dict[str, Any], send: Send) -> None:
    """Sends `started`, then each step's outcome as it comes, and `done`."""
    plan = Plan(**request["plan"])
    try:
        importlib.import_module("vllm.config")  # before torch, as in a server
        from rope_shim.checking.logprobs import starting

        line = serve_line.read(request["words"])
        with blame.blamed("start the engine"):
            llm = starting.start(plan, line)
    except (blame.RopeFailure, NotCompared, BadInput) as error:
        return send(done=True, **_failure(error))
    send(started=_settings(llm))
    for step, attempt in _Trials(llm, plan):
        send(progress=step)
        try:
            with blame.blamed("answer"):
                send(**attempt())
        except (blame.RopeFailure, NotCompared) as error:
            send(**_failure(error))
            if llm.llm_engine.has_unfinished_requests():  # the next would wait for them for ever
                return send(done=True, acted=_acted())
    acted = _acted()
    with suppress(Exception):  # workers in other processes, where vLLM lets us ask them
        acted += llm.collective_rpc(_acted, timeout=30)[0]
    send(done=True, acted=list(dict.fromkeys(acted)))


def _failure(error: Exception) -> dict[str, str]:
    frames = traceback.extract_tb(getattr(error.__cause__, "__traceback__", None))
    said = "".join([str(error), *(f" (in {each.name})" for each in frames[-1:])])
    return {"crashed" if isinstance(error, blame.RopeFailure) else "unchecked": said}


def _acted(worker: Any = None) -> list[str]:
    return [each["id"] for each in rope_shim.status()["patches"] if each["acted"]]


def _settings(llm: Any) -> dict[str, Any]:
    """As the platform has left them."""
    from vllm.platforms import current_platform

    config = llm.llm_engine.vllm_config
    return {
        "device": current_platform.device_type,
        "dtype": str(config.model_config.dtype).removeprefix("torch."),
        "eager": bool(config.model_config.enforce_eager),
        "block_size": config.cache_config.block_size,
        "kv_cache_dtype": config.cache_config.cache_dtype,
        "tensor_parallel_size": config.parallel_config.tensor_parallel_size,
        "chunk": config.scheduler_config.max_num_batched_tokens,
    }


class _Trials:
    def __init__(self, llm: Any, plan: Plan) -> None:
        self._llm, self._plan = llm, plan

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Event]]]:
        """Those that ask for a prompt's log-probs come last, since some engines stop at that."""
        yield from ((DECODE, self._decode), (CACHE, self._cache_hit))
        if self._plan.draft_tokens:
            yield from ((DRAFT, self._draft), (DRAFT_CACHE, self._draft_after_hit))
        yield from ((LONG, self._long), (BATCH, self._batch))
        yield from ((kind, partial(self._media, kind)) for kind in self._plan.media)

    def _decode(self) -> Event:
        (output,) = self._ask([prompt(self._plan.tokens)], DECODED)
        return _answers([output], first=self._plan.tokens)

    def _cache_hit(self) -> Event:
        """Prefixes of the prompt that `_decode` left in the cache, one at a time."""
        longest, switch = self._plan.tokens, self._plan.switch
        shortest = max(longest - 400, longest // 2, switch + 1 if longest > switch else 0)
        lengths = range(longest, shortest - 1, -max((longest - shortest) // _CACHE_HITS, 1))
        outputs = [self._ask([prompt(each)], 1)[0] for each in lengths[:_CACHE_HITS]]
        if not (hits := [each for each in outputs if getattr(each, "num_cached_tokens", 0)]):
            return {"off": "it reported no cache hit"}
        return _answers(hits, first=-1)

    def _draft(self) -> Event:
        """Two prompts that come in chunks, and short ones, in which every token counts."""
        chunk = self._llm.llm_engine.vllm_config.scheduler_config.max_num_batched_tokens
        lengths = [min(chunk + more, self._plan.tokens) for more in (1, 90)] + [*range(3, 17)]
        found = [self._drafted(prompt(each, seed)) for seed, each in enumerate(lengths, 10)]
        return {"answers": [asdict(answer) for answer, _ in found]}

    def _draft_after_hit(self) -> Event:
        longest = min(self._plan.tokens, 640)
        found = [self._drafted(prompt(each, 9)) for each in range(longest, longest - 51, -3)]
        if not (hits := [answer for answer, cached in found if cached]):
            return {"off": "it reported no cache hit"}
        return {"answers": list(map(asdict, hits))}

    def _drafted(self, tokens: list[int]) -> tuple[Answer, int]:
        """The steps that follow the prompt, and how many of its tokens were in the cache."""
        from vllm import SamplingParams

        self._llm.collective_rpc(listening.listen)
        self._llm.collective_rpc(listening.take)
        greedy = SamplingParams(temperature=0, max_tokens=1, detokenize=False)
        (output,) = self._llm.generate([{"prompt_token_ids": tokens}], greedy, use_tqdm=False)
        steps = self._plan.draft_tokens
        rows = self._llm.collective_rpc(listening.take)[0][-steps:]
        if len(rows) < steps:
            raise NotCompared(
                "the proposer keeps the draft's logits to itself. Try --enforce-eager"
            )
        drafted = [row.index(max(row)) for row in rows[:-1]]
        sequence, first = [*tokens, *output.outputs[0].token_ids, *drafted], len(tokens) - 1
        pairs = [list(enumerate(row)) for row in rows]
        answer = Answer(sequence, len(tokens), list(range(first, first + steps)), pairs)
        return answer, getattr(output, "num_cached_tokens", 0)

    def _long(self) -> Event:
        """Then a short one by itself, without which a leak could pass for one table for all."""
        prompts = (prompt(self._plan.tokens), prompt(100))
        return _answers([self._ask([each], 1, with_prompt=True)[0] for each in prompts])

    def _batch(self) -> Event:
        """The first decodes while the long one is prefilled, and the others follow that."""
        lengths = (77, self._plan.tokens, 120, 50)
        prompts = [prompt(length, seed) for seed, length in enumerate(lengths, 1)]
        return _answers(self._ask(prompts, 16, with_prompt=True))

    def _media(self, kind: str) -> Event:
        from rope_shim.checking.logprobs import media

        (output,) = self._ask([media.request(self._plan, kind)], 24, with_prompt=True)
        sampled = output.outputs[0]
        # Transformers would take a sampled marker for more of the picture.
        markers = (n for n, each in enumerate(sampled.token_ids) if each >= PLAIN_TOKENS.stop)
        sampled.token_ids = sampled.token_ids[: next(markers, DECODED) + 1]
        return _answers([output])

    def _ask(self, prompts: Sequence[Any], tokens: int, *, with_prompt: bool = False) -> Any:
        from vllm import SamplingParams

        # The reference scores whatever is sampled. Greedy decoding would part ways at a tie.
        sampling = SamplingParams(
            temperature=1,
            max_tokens=tokens,
            logprobs=_LIKELIEST,
            prompt_logprobs=_LIKELIEST if with_prompt else None,
            ignore_eos=True,
            detokenize=False,
        )
        requests = [{"prompt_token_ids": p} if isinstance(p, list) else p for p in prompts]
        return self._llm.generate(requests, sampling, use_tqdm=False)


def _answers(outputs: Sequence[Any], first: int = 0) -> Event:
    """The rows from that position on, which must all be there."""
    return {"answers": [asdict(_answer(each, first)) for each in outputs]}


def _answer(output: Any, first: int) -> Answer:
    sampled, length = output.outputs[0], len(output.prompt_token_ids)
    tokens = [*output.prompt_token_ids, *sampled.token_ids][:-1]
    first %= len(tokens)
    of_prompt = list(output.prompt_logprobs or [None] * length)[1:]
    rows = [*of_prompt, *(sampled.logprobs or ())][first : len(tokens)]
    if len(of_prompt) != length - 1 or len(rows) != len(tokens) - first or not all(rows):
        raise NotCompared("the engine left out log-probs that it was asked for")
    rows = [[(token, each.logprob) for token, each in row.items()] for row in rows]
    return Answer(tokens, length, list(range(first, len(tokens))), rows)
