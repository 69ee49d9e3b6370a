"""Rows for the real optimum-rbln, vllm-rbln and optimum-habana, over stand-in runtimes."""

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
    tests = ("vendors/test_rbln.py", "vendors/test_optimum_configs.py")

    @property
    def variables(self):
        return {"PYTHONPATH": str(STANDINS / "rbln")}


@dataclass(frozen=True)
class VllmRblnRow(Row):
    """The plugin's modules import, and it is not loaded as a platform: that needs its compiler."""

    release: str
    kind = "vllm-rbln"
    tests = ("vendors/test_vllm_rbln.py",)

    @property
    def name(self):
        return f"{self.kind}-{self.release}-standin"

    @property
    def versions(self):
        return {"vllm": self.vllm, "vllm_rbln": self.release, "optimum.rbln": self.release}

    @property
    def package(self):
        return environments.HOME / f"{self.kind}-{self.release}"

    @property
    def variables(self):
        return {"PYTHONPATH": f"{STANDINS / 'rbln'}{os.pathsep}{self.package}", "VLLM_PLUGINS": ""}

    def build(self):
        with environments.lock(self.package.name):
            if not self.package.exists():
                partial = self.package.with_name(f"{self.package.name}-partial")
                wheels = (f"{each}-rbln=={self.release}" for each in ("vllm", "optimum"))
                where = ("--target", partial, "--python", sys.executable)
                environments.uv("pip", "install", "--no-deps", *where, *wheels, "accelerate")
                partial.rename(self.package)
        (optimum,) = metadata.distributions(name="optimum-rbln", path=[str(self.package)])
        (pin,) = (each for each in optimum.requires if each.startswith("transformers"))
        return environments.official(self.vllm, name=f"beside-{self.package.name}", upgrade=pin)


class HabanaRow(OptimumRow):
    kind = "optimum-habana"
    imports = (
        "transformers accelerate optimum diffusers sentence-transformers sentencepiece".split()
    )
    tests = ("vendors/test_optimum_habana.py", "vendors/test_optimum_configs.py")

    @property
    def variables(self):
        bridge = STANDINS / "habana"
        return {"PYTHONPATH": str(bridge), "PATH": f"{bridge}/bin{os.pathsep}{os.environ['PATH']}"}


# Each shape of the rotary code, and each transformers that changed what a config means.
RBLN = ["0.7.3.post2", "0.7.4", "0.8.1", "0.9.3.post1", "0.9.4", "0.11.0.post1", "0.12.0"]
VLLM_RBLN = {"0.10.3": "0.18.0", "0.10.4": "0.18.0", "0.12.0": "0.30.0"}  # and the vLLM it pins
HABANA = ["1.17.0", "1.19.1", "1.21.2"]
OPTIMUM_ROWS = [
    *(RblnRow(release=each) for each in RBLN),
    *(VllmRblnRow(vllm, each) for each, vllm in VLLM_RBLN.items()),
    *(HabanaRow(release=each) for each in HABANA),
]
