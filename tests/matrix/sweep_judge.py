"""Whether a row's sweep left any mismatch unexplained."""


def faults(stock, patched):
    for case, seen in patched.items():
        if seen["vllm"].startswith("wrong"):
            yield f"sweep: {case} is {seen['vllm']}"
        if seen["transformers"].startswith("wrong"):
            yield f"sweep: transformers and the reference differ on {case}, {seen['transformers']}"
    for side in ("vllm", "transformers"):
        if sum(not seen[side].startswith("absent") for seen in patched.values()) < len(patched) / 2:
            yield f"sweep: most cases were not compared with {side}"
    if not any(seen["vllm"].startswith("wrong") for seen in stock.values()):
        yield "sweep: it finds nothing wrong with the stock release, so it may be blind"
