"""What to run on a row, and whether what was seen there agrees with the manifest."""

from fnmatch import fnmatch

from tests.matrix import sweep_judge

# An opt-in that does the work of others too, and so must be off for them to be missed.
SUPERSEDES = {"ascend.all-rotary": "ascend.*", "gaudi.all-rotary": "gaudi.*"}


def off_together(patch_id):
    return {patch_id, *(each for each, glob in SUPERSEDES.items() if fnmatch(patch_id, glob))}


def with_needs(patches, patch_id):
    return {patch_id}.union(*(with_needs(patches, each) for each in patches[patch_id].needs))


def scenario(name, disabled, probes, whole=False):
    # A glob turns the opt-ins on but, unlike an id, leaves their ranges in force.
    variables = {"ROPE_SHIM_ENABLE": "*", "ROPE_SHIM_DISABLE": ",".join(sorted(disabled))}
    return {"name": name, "variables": variables, "probes": list(probes), "whole": whole}


def plan_processes(row, patches):
    """Two lists of scenarios, each for one process."""
    installed = [each for each, patch in patches.items() if row.has_packages(patch)]
    expected = [each for each in installed if row.expects(patches[each])]
    if not row.supported:
        return [[scenario("stock", ["all"], [])], [scenario("unsupported", [], [])]]
    alone = [
        scenario(f"only {each}", set(patches) - with_needs(patches, each), [each])
        for each in expected
    ]
    all_but = [scenario(f"all but {each}", off_together(each), expected) for each in expected]
    half = len(all_but) // 2
    return [
        [scenario("stock", ["all"], installed, whole=True), *alone, *all_but[:half]],
        [scenario("all", [], installed, whole=True), *all_but[half:]],
    ]


def faults(row, patches, seen):
    """Every disagreement, as a sentence. None means that the row is green."""
    if not row.supported:
        states = seen["unsupported"]["states"]
        return [
            f"{each} is {state}" for each, (state, _) in states.items() if state != "stood-down"
        ]
    found = [f"{name}: {problem}" for name, each in seen.items() for problem in each["problems"]]
    for patch_id, patch in patches.items():
        if row.expects(patch):
            found += _faults_in_range(row, patches, patch_id, seen)
        elif row.has_packages(patch):
            found += _faults_out_of_range(row, patch, seen)
    if "vllm" in row.versions:
        found += _faults_of_host(seen["stock"], seen["all"])
    if row.kind == "vllm":
        found += sweep_judge.faults(seen["stock"]["sweep"], seen["all"]["sweep"])
    return found


def _expect(seen, name, patch_id, outcomes, state):
    finding = seen[name]["findings"][patch_id]
    if outcomes and finding["outcome"] not in outcomes:
        yield f"{patch_id} in '{name}': expected {' or '.join(outcomes)}, found {finding}"
    actual, reason = seen[name]["states"][patch_id]
    if actual != state:
        yield f"{patch_id} in '{name}': expected {state}, but it is {actual} ({reason})"


def _faults_in_range(row, patches, patch_id, seen):
    yield from _expect(seen, "stock", patch_id, ["wrong"], "off")
    yield from _expect(seen, "all", patch_id, ["right"], "applied")
    yield from _expect(seen, f"only {patch_id}", patch_id, ["right"], "applied")
    for other in filter(lambda each: row.expects(patches[each]), patches):
        name = f"all but {other}"
        if other == patch_id:
            yield from _expect(seen, name, patch_id, ["wrong"], "off")
        elif patch_id in off_together(other):
            continue
        elif other in with_needs(patches, patch_id):
            yield from _expect(seen, name, patch_id, ["wrong"], "stood-down")
        else:
            yield from _expect(seen, name, patch_id, ["right"], "applied")


def _faults_out_of_range(row, patch, seen):
    yield from _expect(seen, "stock", patch.id, ["right", "absent"], "off")
    # A patch for another device learns that only when its target is imported, if ever.
    idle = "pending" if seen["all"]["states"][patch.id][0] == "pending" and patch.devices else ""
    yield from _expect(seen, "all", patch.id, ["right", "absent"], idle or "stood-down")


def _faults_of_host(stock, patched):
    for name, digest in stock["controls"].items():
        if patched["controls"][name] != digest:
            yield f"the shim changed the output of a configuration that no patch claims: {name}"
    if len(set(stock["cache_keys"])) != 1:
        yield "the compile cache's key changed though no patch is on"
    if len(set(patched["cache_keys"])) != 2:
        yield "the compile cache's key ignores the patches"
    plumbing = patched["plumbing"]
    if not {"ROPE_SHIM_DISABLE", "ROPE_SHIM_ENABLE"} <= set(plumbing["forwarded"]):
        yield "the settings are not forwarded to Ray"
    if not (plumbing["driver"] and plumbing["worker"]):
        yield f"workers are not compared with their driver: {plumbing}"
