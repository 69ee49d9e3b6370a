"""A release's own files under another version, or with changes, as a fork ships them."""

import json
import os
import shutil

HIDDEN = "0.1.dev9123"


def renumbered(environment, folder, version=HIDDEN):
    """The variables under which the environment's vLLM has this version."""
    (info := folder / f"vllm-{version}.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n")
    if not (folder / "vllm").exists():
        (folder / "vllm").symlink_to(environment.site_packages / "vllm")
    return {"PYTHONPATH": folder}


def edited(environment, folder, changes):
    """`changes` gives, by file, a function from its text to the fork's."""
    shutil.copytree(environment.site_packages / "vllm", folder / "vllm", copy_function=os.link)
    for name, change in changes.items():
        text = (file := folder / "vllm" / name).read_text()
        assert change(text) != text, f"{name} is not as the test expects"
        file.unlink()  # it is a link to the release's own
        file.write_text(change(text))
    return renumbered(environment, folder)


def report(environment, *command, **variables):
    process = environment.run("-m", "rope_shim", *command, "--json", **variables)
    assert process.stdout, process.stderr
    return json.loads(process.stdout)


def those(found, key, *values):
    return {each["id"] for each in found["patches"] if each[key] in values}
