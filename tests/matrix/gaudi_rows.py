"""Rows for vLLM on Gaudi: real official vLLM, over stand-ins for the kernel, fork and plugin."""

import os
from dataclasses import dataclass

from tests import environments
from tests.matrix.row import Row

STANDINS = environments.ROOT / "tests" / "standins"


@dataclass(frozen=True)
class GaudiRow(Row):
    line: str
    needless: tuple = ()  # the patches that must find out from the code that they are not needed
    device = "hpu"
    tests = ("vendors/test_gaudi.py", "vendors/test_hpu_kernel.py")

    @property
    def kind(self):
        return f"gaudi-{self.line}"

    @property
    def name(self):
        return f"{self.kind}-{self.vllm}-standin"

    @property
    def versions(self):
        return {"vllm": self.vllm, "habana_frameworks.torch": "1.21.0"}

    @property
    def variables(self):
        line = [] if self.line == "official" else [STANDINS / f"gaudi_{self.line}"]
        return {
            "PYTHONPATH": os.pathsep.join(map(str, [STANDINS / "habana", *line])),
            "VLLM_PLUGINS": "hpu_standin",
            "VLLM_TARGET_DEVICE": "empty",
        }

    def expects(self, patch):
        return patch.id not in self.needless and self.has_packages(patch) and super().expects(patch)


GAUDI_ROWS = [
    GaudiRow("0.6.6.post1", "official", ("gaudi.fresh-cos-sin",)),
    GaudiRow("0.9.2", "official", ("gaudi.fresh-cos-sin", "gaudi.optional-key")),
    GaudiRow("0.7.3", "fork", ("rope.longrope-batch-leak", "rope.longrope-fixed-table")),
    GaudiRow("0.16.0", "plugin"),
]
