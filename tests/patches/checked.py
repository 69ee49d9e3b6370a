"""Runs all of `rope-shim check` but its child process and its printing."""

import json
import tempfile
from pathlib import Path

from rope_shim.checking.read import serve_line
from rope_shim.checking.report import report_on


def report(*words):
    words = [json.dumps(word) if isinstance(word, dict) else str(word) for word in words]
    with tempfile.TemporaryDirectory() as folder:
        found = report_on(serve_line.without_command(words), Path(folder), lambda step: None)
    return json.loads(json.dumps(found))


def faults(found, side="patched"):
    return " ".join(f"{each['cause']}: {each['detail']}" for each in found["faults"][side])


def folder_with(folder, document):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(document))
    return folder


def in_hub_cache(name, document, cache, monkeypatch):
    repository = cache / f"models--{name.replace('/', '--')}"
    for part in ("refs", "snapshots"):
        (repository / part).mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    folder_with(repository / "snapshots" / ("0" * 40), document)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    return name
