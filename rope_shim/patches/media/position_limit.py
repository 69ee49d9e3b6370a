"""Refuses a request whose videos last so long that their positions would leave the rope's table.

Time is the one axis on which a position can outrun the count of tokens. The runner finds that out
too late to spare the engine, so the request is judged as its media are processed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from itertools import repeat
from typing import Any

from rope_shim.compat.signatures import arguments
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.config import _parsed
from rope_shim.patches.config._settings import TRAINED, main_layer
from rope_shim.patches.rope.short_table import ROOM_FOR_VIDEO

PROCESSOR, VIDEO = "BaseMultiModalProcessor", "video"
_REMEMBERED = 100_000  # videos


def apply(target: Target) -> None:
    @target.wrap(f"{PROCESSOR}.apply")
    def checked(original: Function, processor: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(processor, *args, **kwargs)
        if VIDEO in result["mm_placeholders"]:
            hashes = (result.get("mm_hashes") or {}).get(VIDEO) or repeat(None)
            _require_room(target, processor, zip(hashes, _videos(result["mm_kwargs"])))
        return result

    def before_caching(original: Function, *args: Any, **kwargs: Any) -> Any:
        """Once it is cached here, the engine is taken to have a video, and is not sent it again."""
        call = arguments(original, *args, **kwargs)
        if hashes := call.get("mm_hashes", {}).get(VIDEO):
            known = (call.get("mm_is_cached") or {}).get(VIDEO) or call["cache"].is_cached(hashes)
            new = iter(_videos(call["mm_missing_kwargs"]))
            videos = (None if is_known else next(new) for is_known in known)
            _require_room(target, call["self"], zip(hashes, videos))
        return original(*args, **kwargs)

    if hasattr(getattr(target.module, PROCESSOR), "_merge_mm_kwargs"):
        target.wrap(f"{PROCESSOR}._merge_mm_kwargs")(before_caching)


def _videos(items: Any) -> list[Any]:
    if hasattr(items, "get_items"):  # before 0.10.2
        return list(items.get_items(VIDEO)) if VIDEO in items.modalities else []
    return list(items.get(VIDEO, ()))


def _require_room(target: Target, processor: Any, videos: Iterable[tuple[Any, Any]]) -> None:
    """`videos` pairs each hash with its item, which a cache may have emptied."""
    model_config = processor.info.ctx.model_config
    if not (rate := model_config.uses_mrope and _positions_a_second(model_config.hf_config)):
        return
    seen: dict[Any, float] = vars(processor).setdefault("_seconds_by_hash", {})
    total = 0.0
    for key, item in videos:
        seconds = seen.pop(key, 0.0)
        seen[key] = seconds = _seconds(item) if item and "video_grid_thw" in item else seconds
        total += seconds
    while len(seen) > _REMEMBERED:
        del seen[next(iter(seen))]
    # Whatever else the prompt and its answer hold takes at most a position for each token.
    rows = _rows(model_config)
    most = max(rows - model_config.max_model_len, rows / ROOM_FOR_VIDEO) / rate
    if not total <= most:
        target.acted(changes_keys=False)  # stock has no keys for this prompt
        raise ValueError(
            f"rope-shim: the videos in this request span {total:,.0f} seconds, and this model has "
            f"positions for {most:,.0f}. Send shorter ones, or state a higher frame rate"
        )


def _positions_a_second(config: Any) -> float:
    """0 for a model that counts frames."""
    config = getattr(config, "thinker_config", config)
    vision = getattr(config, "vision_config", None)
    rate = getattr(config, "position_id_per_seconds", 0) or getattr(vision, "tokens_per_second", 0)
    return float(rate or 0)


def _seconds(item: Mapping[str, Any]) -> float:
    """From its first frame to its last. A negative step would index the table from its end."""
    step = next((float(item[key].data) for key in item if "second_per_grid" in key), 0.0)
    if not step > 0:
        return 0.0 if step == 0 else float("inf")
    return (int(item["video_grid_thw"].data.flatten()[0]) - 1) * step


def _rows(model_config: Any) -> int:
    text = _parsed.language_parts(model_config.hf_config)[-1]
    ropes = _parsed.read(text)
    settings, length = ropes[main_layer(ropes)], text.max_position_embeddings
    if settings["rope_type"] == "yarn":
        length = settings.get(TRAINED, length) * settings.get("factor", 1)
    return int(ROOM_FOR_VIDEO * length)
