"""Times the positions of a one-hour video, patched against stock. Run beside vLLM 0.18."""

import sys
import time
import timeit

from rope_shim.harness import prompts, world
from rope_shim.harness.switches import switched_off
from rope_shim.probing.fixtures import media

LIMIT = 1.2
HOUR = 3600  # frames of tokens, at two of the file's in each second


def builder(family, frames):
    omni, pruned = family == "qwen3_omni_moe", family == "qwen2_5_vl"
    config = media.toy_config("qwen2_vl" if omni else family)
    vars(config).update(audio_token_id=7, position_id_per_seconds=13)
    prompt = prompts.compose(config, [20, prompts.Video(frames, 8, 8), 20])
    if pruned:
        (item,) = prompt.items
        item.length //= 2
        del prompt.tokens[item.offset : item.offset + item.length]
    model = media.model_class(family)
    return lambda: prompts.positions(model, config, prompt, video_pruning_rate=0.5 * pruned)


def seconds(build):
    return min(timeit.repeat(build, number=1, repeat=5, timer=time.thread_time))


def main():
    ratios = []
    print(f"{'':16}{'stock':>9}{'patched':>9}{'ratio':>7}{'ten times as long':>19}")
    for family in ("glm4v", "qwen2_5_vl", "qwen3_omni_moe"):
        build, build_tenth, rounds = builder(family, HOUR), builder(family, HOUR // 10), []
        for _ in range(9):  # alternating, so that a slow spell falls on both
            with switched_off("media.*"):
                stock = seconds(build)
            rounds.append((stock, seconds(build), seconds(build_tenth)))
        stock, patched, tenth = map(min, zip(*rounds))
        ratios.append(patched / stock)
        times = f"{stock * 1e3:7.1f}ms{patched * 1e3:7.1f}ms"
        print(f"{family:16}{times}{ratios[-1]:7.2f}{patched / tenth:18.1f}x")
    return max(ratios) > LIMIT


if __name__ == "__main__":
    with world.vllm_context():
        sys.exit(main())
