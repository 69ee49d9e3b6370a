"""Run beside the newest transformers: ARCHITECTURE=VARIANT.json... Writes those configs whole."""

import json
import sys
from pathlib import Path

from tests.census import variants

if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        architecture, variant = file.stem.split("=")
        forms = variants.variants(architecture, shrunk=False)[variant]
        oldest = [form for form in forms if not form.overrides][-1]
        file.write_text(json.dumps(oldest.document))
