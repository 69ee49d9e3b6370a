"""What an operator sees of a running server, and what its peers see."""

import json
import re

import pytest

import rope_shim
from tests.engine.conftest import score
from tests.engine.server import serving

pytestmark = pytest.mark.engine
TEXT_ONLY = ("--skip-tokenizer-init", "--limit-mm-per-prompt", '{"image": 0, "video": 0}')


def look(engine, folder, model, *options, **variables):
    with serving(engine, folder, model, *options, **variables) as server:
        answer = json.loads(server.get("/v1/completions", {"prompt": [5, 6, 7], "max_tokens": 2}))
        (gauge,) = re.findall(r"^rope_shim_info\{(.*)\} 1\.0$", server.get("/metrics"), re.M)
    return {
        "lines": re.findall(r"rope-shim\[\d+\] (.*)", server.log),
        "system_fingerprint": answer["system_fingerprint"],
        **dict(re.findall(r'(\w+)="(.*?)"', gauge)),
    }


def test_a_model_that_a_patch_changes(engine, qwen_vl, tmp_path):
    model = (qwen_vl["model"], *TEXT_ONLY)
    patched = look(engine, tmp_path, *model, "--distributed-executor-backend", "mp")
    stock = look(
        engine, tmp_path, *model, "--distributed-executor-backend", "mp", ROPE_SHIM_DISABLE="all"
    )
    (line,) = patched["lines"]
    said = r"mrope.yarn-ramp v1 \(YaRN's ramp placed for [\d,]+ tokens; changes cached keys\)"
    assert re.search(f"this model was changed by {said}, mrope.fused", line)
    assert patched["acted"] == "mrope.fused-cpu,mrope.yarn-ramp"
    assert (patched["changed_keys"], patched["version"]) == (
        "mrope.yarn-ramp",
        rope_shim.__version__,
    )
    status = json.loads(engine.environment.run("-m", "rope_shim", "status", "--json").stdout)
    assert patched["fingerprint"] == status["fingerprint"]
    assert patched["system_fingerprint"] != stock["system_fingerprint"]
    assert len(patched["system_fingerprint"]) == len(stock["system_fingerprint"])


def test_a_model_that_none_does(engine, smollm2, tmp_path):
    patched = look(engine, tmp_path, smollm2)
    stock = look(engine, tmp_path, smollm2, ROPE_SHIM_DISABLE="all")
    assert patched["lines"] == ["INFO no patch changed this model"]
    assert stock["lines"][0].startswith("INFO all patches are off")
    assert (patched["acted"], patched["changed_keys"], stock["fingerprint"]) == ("", "", "")
    assert patched["system_fingerprint"] == stock["system_fingerprint"]


def test_the_nixl_hash_differs_only_for_a_model_whose_keys_do(engine, qwen_vl, smollm2):
    hashes = {}
    for disabled in ("", "all"):
        changed = score(engine, qwen_vl, {}, ROPE_SHIM_DISABLE=disabled)
        job = {"options": {"model": smollm2}, "prompts": [[5, 6]], "max_tokens": 1}
        same = engine.run("generate.py", job, ROPE_SHIM_DISABLE=disabled)
        hashes[disabled] = [each["worker"]["nixl"] for each in (changed, same)]
    assert hashes[""][0] != hashes["all"][0]
    assert hashes[""][1] == hashes["all"][1]
