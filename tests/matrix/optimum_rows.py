"""Rows for the real optimum-rbln and optimum-habana wheels, over stand-ins for their runtimes."""

import os
import sys
from dataclasses import dataclass
from importlib import metadata

from packaging.requirements import Requirement

from tests import environments
from tests.matrix.gaudi_rows import STANDINS
from tests.matrix.row import Row


@dataclass(frozen=True)
class OptimumRow(Row):
    release: str = ""
    vllm: str = ""
    supported = True

    @property
    def name(self):
        return f"{self.kind}-{self.release}-standin"

    @property
    def versions(self):
        return {self.kind.replace("-", "."): self.release}

    def build(self):
        """The wheel, and those of its own requirements that its rotary code imports."""
        env = environments.Environment(environments.HOME / f"{self.kind}-{self.release}")
        extras = environments.TEST_TOOLS
        recipe = "\n".join([*self.imports, *extras, *environments.TORCH, sys.version])
        stamp = env.path / "recipe.txt"
        with environments.lock(env.path.name):
            if stamp.exists() and stamp.read_text() == recipe:
                return env
            environments.uv("venv", "--clear", "--force", "--python", sys.executable, env.path)
            env.install("--no-deps", f"{self.kind}=={self.release}")
            wheel = next(metadata.distributions(path=[str(env.site_packages)]))
            needed = [line for line in wheel.requires if Requirement(line).name in self.imports]
            borrowed = env.path / "borrowed.txt"
            borrowed.write_text("torch\ntorchvision\n")
            env.install(*needed, *extras, "--excludes", borrowed)
            layer = environments.torch_layer(quiet=True)
            (env.site_packages / "torch-layer.pth").write_text(f"{layer}\n")
            stamp.write_text(recipe)  # last, so an interrupted build starts again
        return env


class RblnRow(OptimumRow):
    kind = "optimum-rbln"
    imports = ("transformers", "accelerate")
    tests = ("vendors/test_rbln.py",)

    @property
    def variables(self):
        return {"PYTHONPATH": str(STANDINS / "rbln")}


class HabanaRow(OptimumRow):
    kind = "optimum-habana"
    imports = (
        "transformers accelerate optimum diffusers sentence-transformers sentencepiece".split()
    )
    tests = ("vendors/test_optimum_habana.py",)

    @property
    def variables(self):
        bridge = STANDINS / "habana"
        return {"PYTHONPATH": str(bridge), "PATH": f"{bridge}/bin{os.pathsep}{os.environ['PATH']}"}


# Each shape of the rotary code, and each transformers that changed what a config means.
RBLN = ["0.7.3.post2", "0.7.4", "0.8.1", "0.9.3.post1", "0.9.4", "0.11.0.post1", "0.12.0"]
OPTIMUM_ROWS = [*(RblnRow(release=each) for each in RBLN), HabanaRow(release="1.21.2")]
