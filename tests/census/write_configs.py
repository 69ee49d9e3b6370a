"""Run beside the newest transformers: FOLDER ARCHITECTURE=VARIANT... Saves full-sized configs."""

import json
import sys
from pathlib import Path

from tests.census import variants

if __name__ == "__main__":
    for architecture, variant in (each.split("=") for each in sys.argv[2:]):
        forms = variants.variants(architecture, shrunk=False)[variant]
        oldest = [form for form in forms if not form.overrides][-1]
        Path(sys.argv[1], f"{architecture}.json").write_text(json.dumps(oldest.document))
