"""Run beside a vLLM release: OUTPUT. Writes each family's prompts and vLLM's positions for them."""

import json
import sys
import tempfile
import traceback
from pathlib import Path

from rope_shim.checking.blame import cause_of
from rope_shim.core.errors import describe
from rope_shim.harness import processors, prompts, world
from rope_shim.harness.processor_files import write_files
from rope_shim.probing import NotApplicable
from rope_shim.probing.fixtures import media, pruning
from tests.census import media_families as families


def registered(architecture):
    from vllm.model_executor.models import ModelRegistry

    known = ModelRegistry.models
    return known.get(architecture) or known.get(families.ALIASES.get(architecture))


def numbered(architecture, config, prompt, parts):
    grids = {
        f"{kind}_grid_thw": [i.data[key].tolist() for i in prompt.items if key in i.data]
        for kind in ("image", "video")
        for key in [f"{kind}_grid_thw"]
    }
    sounds = [int(i.data[key]) for i in prompt.items if (key := "audio_feature_lengths") in i.data]
    seen = {
        "tokens": prompt.tokens,
        **grids,
        "audio_seqlens": sounds,
        "seconds": [part.seconds for part in parts if hasattr(part, "seconds")],  # the true ones
        "use_audio_in_video": any(isinstance(part, families.Film) for part in parts),
    }
    model_class = registered(architecture).load_model_cls()  # if it cannot, nothing is compared
    try:
        positions, delta = prompts.positions(model_class, config, prompt)
    except Exception as error:
        traceback.print_exc()
        return {**seen, "crash": describe(error)}
    return {**seen, "positions": positions.tolist(), "delta": delta}


def through_processor(architecture, family):
    found = {}
    with processors.serving(family) as model, tempfile.TemporaryDirectory() as folder:
        for name, parts in families.prompts(family).items():
            options = {"use_audio_in_video": True} if name == "audio in video" else {}
            # The Omni makers' processor is told the rate, as any is where the loader gives none.
            if "audio" in family or not processors.loader_gives_metadata():
                options["fps"] = 2 / next((p.seconds for p in parts if hasattr(p, "seconds")), 1)
            try:
                prompt = model.process(parts, **options)
            except Exception as error:  # the server refuses this one request, and goes on
                traceback.print_exc()
                found[name] = {"refused": describe(error)}
            else:
                found[name] = numbered(architecture, model.model_config.hf_config, prompt, parts)
        return {"config": write_files(Path(folder), family), "prompts": found}


def through_builder(architecture, like):
    config, found = media.toy_config(like), {}
    composed = {
        name: (prompts.compose(config, parts), parts)
        for name, parts in families.prompts(["image"]).items()
    }
    config.im_patch_id, config.spatial_conv_size, config.temporal_conv_size = (
        media.IDS["image_token_id"],
        2,
        2,
    )
    config.model_type = {"Ernie": "ernie4_5_moe_vl", "KeyeV": "KeyeVL1_5"}.get(
        architecture[:5], like
    )
    for name, (prompt, parts) in composed.items():
        found[name] = numbered(architecture, config, prompt, parts)
    return {"config": {"model_type": "qwen2_vl", **media.IDS}, "prompts": found}


def pruned():
    for name, parts in families.prompts(["image", "video"]).items():
        try:
            yield f"pruned {name}", {"invariant": pruning.misplaced([1, *parts, 1])}
        except NotApplicable:
            return
        except Exception as error:
            yield f"pruned {name}", {"crash": describe(error)}


def main(output):
    seen = {}
    routes = {through_processor: families.PROCESSED, through_builder: families.BUILDER_ONLY}
    with world.alone_on_cpu():
        for route, table in routes.items():
            for architecture in filter(registered, table):
                try:
                    seen[architecture] = route(architecture, table[architecture])
                except Exception as error:
                    traceback.print_exc()
                    seen[architecture] = {"failure": cause_of(error)}
        seen["Qwen2_5_VLForConditionalGeneration"].get("prompts", {}).update(pruned())
    Path(output).write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
