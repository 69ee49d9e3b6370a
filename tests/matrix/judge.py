"""What to run on a row, and whether what was seen there agrees with the manifest."""

from fnmatch import fnmatch

from tests.matrix import sweep_judge
from tests.matrix.digests import HOST
from tests.matrix.rows import BY_TEST

# A patch that does the work of others too, and so must be off for them to be missed.
SUPERSEDES = {"ascend.all-rotary": "ascend.[mort]*", "gaudi.all-rotary": "gaudi.*"}
SUPERSEDES["media.video-seconds"] = "media.position-limit"  # it squeezes what nothing would refuse
# Their probes call what this device or this model would not be given, so other tests cover this.
ACTS_BEYOND_ITS_PROBE = {
    "ascend.indexer-pairing",
    "ascend.optional-key",
    "ascend.rope-910b",
    "mrope.ernie-dispatch",
    "mrope.triton-gptj",
    "mtp.qwen-fused-names",
    "mtp.qwen-step",
    "mtp.recycle-minimax",
    "gaudi.mrope-prefill",
    "gaudi.optional-key",
    "gaudi.position-shapes",
    "rbln.export-cache",
}


def off_together(patch_id):
    return {patch_id, *(each for each, glob in SUPERSEDES.items() if fnmatch(patch_id, glob))}


def with_needs(patches, patch_id):
    return {patch_id}.union(*(with_needs(patches, each) for each in patches[patch_id].needs))


def meet(row, patches, first, second):
    """Whether one patch could change the other's result: by a need, or in the same code."""

    def areas(patch):
        in_force = (hook for hook in patch.hooks if row.uses(hook))
        return {_area(hook.module) for hook in in_force}

    is_needed = first == second or first in with_needs(patches, second)
    return is_needed or bool(areas(patches[first]) & areas(patches[second]))


def _area(module):
    return "rotary" if "rotary" in module or "rope" in module else module


def scenario(name, disabled, probes, **more):
    # A glob turns the opt-ins on but, unlike an id, leaves their ranges in force.
    variables = {"ROPE_SHIM_ENABLE": "*", "ROPE_SHIM_DISABLE": ",".join(sorted(disabled))}
    return {"name": name, "variables": variables, "probes": list(probes), **more}


def _alone(patches, patch_id, name="only", **more):
    others = set(patches) - with_needs(patches, patch_id)
    twice = [patch_id] if patches[patch_id].default and not more else []
    return scenario(f"{name} {patch_id}", others, [patch_id], twice=twice, **more)


def plan_briefly(row, patches, parts):
    """For `make test`: each patch off, alone, and with an `apply` that does nothing."""
    to_prove, whole = [each for each in parts if each != HOST], HOST in parts
    alone = [_alone(patches, each) for each in to_prove]
    idle = [_alone(patches, each, "idle", idle=each) for each in to_prove if each not in BY_TEST]
    first = [scenario("stock", ["all"], to_prove, whole=whole), *alone, *idle]
    return [first, *([plan_together(row, patches)] if whole else [])]


def plan_together(row, patches, whole=True):
    installed = [each for each, patch in patches.items() if row.has_packages(patch)]
    expected = [each for each in installed if row.expects(patches[each])]
    return [scenario("all", [], installed, whole=whole, load=expected)]


def plan_processes(row, patches, parts):
    """Two lists of scenarios, each for one process, that cover whatever involves these parts."""
    if not row.supported:
        return [[scenario("stock", ["all"], [])], [scenario("unsupported", [], [])]]
    whole = HOST in parts
    installed = [each for each, patch in patches.items() if row.has_packages(patch)]
    expected = [each for each in installed if row.expects(patches[each])]
    changed = [each for each in installed if each in parts]
    to_prove = [each for each in expected if each in parts]
    alone = [_alone(patches, each) for each in to_prove]
    all_but = [
        scenario(
            f"all but {each}",
            off_together(each),
            [
                other
                for other in (expected if each in parts else to_prove)
                if meet(row, patches, each, other)
            ],
        )
        for each in (expected if to_prove else ())
        # How vLLM's own patches bear on one another is shown on vLLM's own rows.
        if row.kind == "vllm" or set(patches[each].requires) != {"vllm"}
    ]
    together = scenario("all", [], installed if whole else changed, whole=whole, load=to_prove)
    half = len(all_but) // 2
    return [
        [scenario("stock", ["all"], changed, whole=whole), *alone, *all_but[:half]],
        [together, *all_but[half:]],
    ]


def faults(row, patches, seen):
    """Every disagreement in what was seen, as a sentence. None means that it is green."""
    if not row.supported:
        states = seen["unsupported"]["states"]
        return [
            f"{each} is {state}" for each, (state, _) in states.items() if state != "stood-down"
        ]
    found = [f"{name}: {problem}" for name, each in seen.items() for problem in each["problems"]]
    found += [f"a server loads {module}" for module in seen.get("all", {}).get("probe_code", ())]
    for name, observation in seen.items():
        for patch_id, finding in observation["findings"].items():
            outcomes, states = _expectation(row, patches, patch_id, name)
            state, reason = observation["states"][patch_id]
            where = f"{patch_id} in '{name}': expected"
            if outcomes and finding["outcome"] not in outcomes:
                found.append(f"{where} {' or '.join(outcomes)}, found {finding}")
            if states and state not in states:
                found.append(f"{where} {states[0]}, but it is {state} ({reason})")
        for patch_id, finding in observation.get("twice", {}).items():
            if finding["outcome"] != "right":
                found.append(f"{patch_id} is not right when it runs twice: {finding}")
    for patch_id in patches:
        only, idle = (seen.get(f"{name} {patch_id}") for name in ("only", "idle"))
        if only and not _has_said_so(patch_id, only):
            found.append(f"{patch_id} cured its probe, and did not record that it acted")
        if (
            idle
            and idle["findings"][patch_id]["outcome"] == "right"
            and _has_said_so(patch_id, idle)
        ):
            found.append(f"nothing here would notice if the `apply` of {patch_id} did nothing")
    if "controls" in seen.get("all", ()):
        found += _faults_of_host(seen["stock"], seen["all"])
        found += sweep_judge.faults(seen["stock"]["sweep"], seen["all"]["sweep"])
    return found


def _has_said_so(patch_id, observation):
    return patch_id in ACTS_BEYOND_ITS_PROBE or patch_id in observation["acted"]


def _expectation(row, patches, patch_id, name):
    """The outcomes that the patch's probe may have in this scenario, and the patch's states."""
    patch = patches[patch_id]
    if not row.expects(patch):
        # A patch for another device learns that only when its target is imported, if ever.
        idle = ["stood-down", "pending"] if patch.devices else ["stood-down"]
        return ["right", "absent"], ["off"] if name == "stock" else idle
    off = name.removeprefix("all but ") if name.startswith("all but ") else None
    if name == "stock" or off == patch_id:
        return ["wrong"], ["off"]
    if name.startswith("idle "):
        return [], ["applied"]
    if off and patch_id in off_together(off):
        return [], []
    if off in with_needs(patches, patch_id):
        return ["wrong"], ["stood-down"]
    return ["right"], ["applied"]


def _faults_of_host(stock, patched):
    for name, digest in stock["controls"].items():
        if patched["controls"][name] != digest:
            yield f"the shim changed the output of a configuration that no patch claims: {name}"
    for patch_id in patched["acted_on_controls"]:
        yield f"{patch_id} says that it acted on a configuration that no patch claims"
    if len(set(stock["cache_keys"])) != 1:
        yield "the compile cache's key changed though no patch is on"
    if len(set(patched["cache_keys"])) != 2:
        yield "the compile cache's key ignores the patches"
    plumbing = patched["plumbing"]
    yield from plumbing["failed"]
    if not {"ROPE_SHIM_DISABLE", "ROPE_SHIM_ENABLE"} <= set(plumbing["forwarded"]):
        yield "the settings are not forwarded to Ray"
    if not (plumbing["driver"] and plumbing["worker"]):
        yield f"workers are not compared with their driver: {plumbing}"
