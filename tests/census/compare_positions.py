"""Run beside the newest transformers: FILE... Replaces vLLM's positions in each with verdicts."""

import json
import sys
from pathlib import Path

import torch
import transformers

from rope_shim.harness import models
from rope_shim.probing.reference.positions import differences

THINKERS = {"qwen2_5_omni": "Qwen2_5Omni", "qwen3_omni_moe": "Qwen3OmniMoe"}


def reference_model(document):
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(document)))
    if prefix := THINKERS.get(config.model_type):
        thinker = getattr(transformers, f"{prefix}ThinkerForConditionalGeneration")
        return models.hollow(thinker, config=config.thinker_config, spatial_merge_size=2)
    return models.hollow(transformers.MODEL_MAPPING[type(config)], config=config)


def token_types(config, ids):
    """1 for an image's tokens and 2 for a video's, which in GLM are the image's between markers."""
    is_media = (ids == config.image_token_id) | (ids == config.video_token_id)
    in_video = ids == config.video_token_id
    if config.model_type.startswith("glm"):
        depth = (ids == config.video_start_token_id).int() - (
            ids == config.video_end_token_id
        ).int()
        in_video = depth.cumsum(-1) > 0
    return is_media * (1 + in_video)


def expected(model, seen):
    ids = torch.tensor([seen["tokens"]])
    given = {
        key: torch.tensor(seen[key]) if seen[key] else None for key in seen if "grid_thw" in key
    }
    seconds = torch.tensor(seen["seconds"])
    if "thinker" in model.config.model_type:
        given.update(second_per_grids=seconds, use_audio_in_video=seen["use_audio_in_video"])
        given.update(audio_seqlens=torch.tensor(seen["audio_seqlens"]))
    else:
        given.update(mm_token_type_ids=token_types(model.config, ids), second_per_grid_ts=seconds)
    positions = model.get_rope_index(input_ids=ids, attention_mask=torch.ones_like(ids), **given)[0]
    return positions[:, 0]


def verdict(model, seen):
    if "refused" in seen:
        return ["not compared", "", f"the processor refuses it: {seen['refused']}"]
    if "crash" in seen:
        return ["wrong", "crash", seen["crash"]]
    wrong = seen.get("invariant")
    if wrong is None:
        # Qwen3-Omni's reference keeps fractions of a position, which a table has no rows for.
        want = expected(model, seen).long()
        wrong = differences(torch.tensor(seen["positions"]), seen["delta"], want)
    return ["wrong", "positions", wrong] if wrong else ["right"]


def main(*files):
    for file in map(Path, files):
        verdicts = {}
        for architecture, found in json.loads(file.read_text()).items():
            if "failure" in found:
                verdicts[architecture] = {"all": ["not compared", "", found["failure"]]}
                continue
            model = reference_model(found["config"])
            verdicts[architecture] = {k: verdict(model, v) for k, v in found["prompts"].items()}
        file.write_text(json.dumps(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
