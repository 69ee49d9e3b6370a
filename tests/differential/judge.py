"""What is right on stock stays as it is, and what the shim changes it makes right."""

import math

LIMIT = 1e-3


def faults(draw, due, stock, shim):
    """`due` has transformers' answer for each layer, or is None where the override is senseless."""
    if shim.get("has_trace"):
        yield "the shim left a key of its own in the config"
    if due is None:
        if "rope-shim" not in shim.get("error", ""):
            yield "an override that means nothing was not refused"
    elif is_right(due, stock) and not _only_looks_right(draw, stock):
        yield from _harm(draw, due, stock, shim)
    elif "error" in shim:
        if "error" not in stock:
            yield f"stock starts, and the shim does not: {shim['error']}"
    elif not is_right(due, shim) and any(shim[k] != stock.get(k) for k in ("layers", "length")):
        yield "the shim differs from stock, and is wrong"


def agreement(draw, due, seen, verdict):
    """Of `rope-shim check`'s verdict with the reference. It is not given the draw's draft."""
    if verdict == "unchecked":
        return "abstains"
    if due is None:
        truths = ["refused"]
    elif not is_right(due[:2], {**seen, "layers": seen.get("layers", [])[:2]}):
        truths = ["wrong", *["refused"] * ("error" in seen)]
    else:  # it looks further into the context than the reference does
        truths = ["right", *["wrong"] * _only_looks_right(draw, seen)]
    return "agrees" if verdict in truths else "disagrees"


def _only_looks_right(draw, stock):
    """Near the start it does, if it ignores dynamic NTK or takes a length from a dead factor."""
    kind, is_longer = draw.meant.get("rope_type"), stock["length"] > draw.configured
    if kind == "dynamic" and (draw.how != "no override" or draw.saved.startswith("by 5")):
        return not is_longer and not draw.max_model_len
    return is_longer and kind is None


def _harm(draw, due, stock, shim):
    if "error" in shim:
        yield f"right on stock, and the shim does not start: {shim['error']}"
        return
    if shim["warnings"]:
        yield f"right on stock, and the shim warns: {shim['warnings'][0]}"
    if not is_right(due, shim):
        yield "right on stock, and wrong with the shim"
    # Some releases ignore the length that new YaRN implies. Nothing may take one away.
    length = draw.max_model_len or max(stock["length"], draw.implied)
    if shim["length"] != length:
        yield f"right on stock, and the shim serves {shim['length']} tokens for {length}"


def is_right(due, seen):
    if "error" in seen or len(seen["layers"]) != len(due):
        return False
    return all(
        any(math.dist(query, each) < LIMIT * math.hypot(*each) for each in answer["any of"])
        and math.isclose(scale, answer["scale"], rel_tol=1e-6)
        and (rows is None or rows >= seen["length"])
        for (query, scale, rows), answer in zip(seen["layers"], due)
    )
