"""Which commit each record was made from, for the pages that are written from it."""

import json
import subprocess
from pathlib import Path

from tests.environments import ROOT

FILE = Path(__file__).with_name("provenance.json")


def note(record):
    """Call it as the record is written."""
    git = ["git", "-C", ROOT]
    commit = subprocess.check_output([*git, "log", "-1", "--format=`%h` (%cs)"], text=True).strip()
    if subprocess.check_output([*git, "status", "--porcelain", "rope_shim/*.py", "patches.toml"]):
        commit += " with uncommitted changes"
    FILE.write_text(json.dumps({**json.loads(FILE.read_text()), record: commit}, indent=1) + "\n")


def sentence(record):
    return f"The {record} was last recorded on commit {json.loads(FILE.read_text())[record]}."
