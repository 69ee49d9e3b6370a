"""The keys of LMCache's real token database, which a worker may build before there is a salt."""

import importlib
import json

import vllm.config  # noqa: F401

from rope_shim.core.packages import locate
from rope_shim.core.swaps import Swaps, Target
from rope_shim.host.kv_connectors import LMCACHE

module, salts = importlib.import_module(next(filter(locate, LMCACHE.modules))), [""]


def keys(database):
    return [key for *_, key in database.process_tokens(list(range(600)), make_key=False)]


early = module.ChunkedTokenDatabase()
result = {"stock": keys(early)}
LMCACHE.put(Target(module, Swaps(), "test", 0), lambda: salts[-1])
for name, salt in (("none", ""), ("first", "0a" * 8), ("second", "1b" * 8)):
    salts.append(salt)
    result[name] = keys(early)
    assert keys(module.ChunkedTokenDatabase()) == result[name]
print("RESULT", json.dumps(result))
