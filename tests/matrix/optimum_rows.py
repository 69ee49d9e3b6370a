"""Rows for the real optimum-rbln and optimum-habana wheels, over stand-ins for their runtimes."""

import os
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
        recipe = [*self.imports, *environments.TEST_TOOLS]
        return environments.build_once(f"{self.kind}-{self.release}", recipe, self._install)

    def _install(self, env):
        """The wheel, and those of its own requirements that its rotary code imports."""
        env.install("--no-deps", f"{self.kind}=={self.release}")
        wheel = next(metadata.distributions(path=[str(env.site_packages)]))
        needed = [line for line in wheel.requires if Requirement(line).name in self.imports]
        borrowed = env.path / "borrowed.txt"
        borrowed.write_text("torch\ntorchvision\n")
        env.install(*needed, *environments.TEST_TOOLS, "--excludes", borrowed)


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
HABANA = ["1.17.0", "1.19.1", "1.21.2"]
OPTIMUM_ROWS = [
    *(RblnRow(release=each) for each in RBLN),
    *(HabanaRow(release=each) for each in HABANA),
]
