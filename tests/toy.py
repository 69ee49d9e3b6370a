"""A toy library under `optimum`, and a site config that patches it.

The engine's rules are tested on this, through the real `.pth` file, because a test can then
break the library or the patch in any way it likes. The shipped patches meet only real vLLM.
"""

import json
import textwrap

LAYERS = """
def scale(x):
    return x

class Layer:
    def __init__(self):
        self.bound = self.forward  # as vLLM's CustomOp does

    def forward(self, x):
        return x

    @staticmethod
    def static(x):
        return x

    @classmethod
    def named(cls, x):
        return x

class Child(Layer):
    pass
"""


def wrapping(path, expression):
    """The source of a patch that turns the result `y` of `path` into `expression`."""
    return (
        "def apply(target):\n"
        f"    @target.wrap({path!r})\n"
        "    def wrapper(original, *args):\n"
        "        y = original(*args)\n"
        f"        return {expression}\n"
    )


class Site:
    def __init__(self, venv, folder):
        self.venv, self.folder = venv, folder
        self.config = folder / "site.toml"
        self.config.write_text("")
        self.write("optimum/toy/__init__.py", "")
        self.write("optimum/toy/layers.py", LAYERS)
        self.set_version("1.5")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def set_version(self, version):
        self.write("optimum_toy-0.dist-info/METADATA", f"Name: optimum-toy\nVersion: {version}\n")

    def add_patch(self, patch_id, source, **keys):
        self.write(f"{patch_id}.py", source)
        keys = {"version": 1, "summary": "toy", "hooks": ["optimum.toy.layers"], **keys}
        lines = [f'[patches."{patch_id}"]', f'module = "{patch_id}.py"']
        lines += ['requires = { "optimum.toy" = ">=1,<2" }']
        lines += [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
        self.config.write_text(self.config.read_text() + "\n".join(lines) + "\n")

    def python(self, *args, **variables):
        variables = {"PYTHONPATH": self.folder, "ROPE_SHIM_CONFIG": self.config, **variables}
        return self.venv.run(*args, timeout=120, **variables)

    def run(self, code, **variables):
        prelude = (
            "import os, sys, rope_shim\n"
            "states = lambda: {p['id']: p['state'] for p in rope_shim.status()['patches']}\n"
        )
        return self.python(self.write("main.py", prelude + textwrap.dedent(code)), **variables)

    def output(self, code, **variables):
        process = self.run(code, **variables)
        assert process.returncode == 0, process.stderr
        return process.stdout.strip()

    def cli(self, *args, **variables):
        return self.python("-m", "rope_shim", *args, **variables)
