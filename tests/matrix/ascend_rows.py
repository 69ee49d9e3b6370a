"""Rows with the real vllm-ascend, over the torch_npu stand-in."""

import shutil
import sys
from dataclasses import dataclass

from tests import environments
from tests.matrix.row import Row

STANDIN = environments.ROOT / "tests" / "standins" / "ascend"
RELEASES = ["0.9.1", "0.11.0", "0.13.0", "0.18.0", "0.23.0", "0.26.0rc1", "0.35.0rc1"]
TRITON = "-triton"  # as a real 910B has. The vendor's kernels then run under the interpreter
WITH_OWN_MTP_LAYER = RELEASES[:2]


@dataclass(frozen=True)
class AscendRow(Row):
    ascend: str
    chip: str
    device = "npu"
    tests = ("ascend", "patches/test_mtp_ascend.py")

    @property
    def kind(self):
        return self.chip

    @property
    def has_triton(self):
        return self.chip.endswith(TRITON)

    @property
    def name(self):
        return f"ascend-{self.ascend}-{self.chip}-standin"

    @property
    def versions(self):
        return {"vllm": self.vllm, "vllm_ascend": self.ascend}

    @property
    def package(self):
        return environments.HOME / f"vllm-ascend-{self.ascend}"

    @property
    def variables(self):
        return {
            "PYTHONPATH": f"{STANDIN}:{self.package}",
            "STANDIN_NPU_CHIP": self.chip.removesuffix(TRITON),
            **({"STANDIN_NPU_TRITON": "1", "TRITON_INTERPRET": "1"} if self.has_triton else {}),
            "VLLM_PLUGINS": "ascend_standin",
            "VLLM_TARGET_DEVICE": "empty",
        }

    def build(self):
        """vLLM's own environment, with the plugin unpacked beside it."""
        with environments.lock(self.package.name):
            if not self.package.exists():
                partial = self.package.with_name(f"{self.package.name}-partial")
                shutil.rmtree(partial, ignore_errors=True)
                where = ("--target", partial, "--python", sys.executable)
                environments.uv(
                    *("pip", "install", "--no-deps", "--no-cache", *where),
                    *("--python-platform", "aarch64-manylinux_2_34"),
                    f"vllm-ascend=={self.ascend}",
                )
                # Its attention imports this, and vLLM's environment may not have it.
                environments.uv("pip", "install", "--no-deps", *where, "scipy<1.17")
                shutil.rmtree(partial / "vllm_ascend" / "_cann_ops_custom", ignore_errors=True)
                partial.rename(self.package)
        return super().build()

    def expects(self, patch):
        on_310p = self.chip == "310P"
        by_condition = {"if built for the 310P": on_310p, "unless built for the 310P": not on_310p}
        by_condition["with Triton"] = self.has_triton
        if patch.id == "ascend.indexer-pairing" and self.has_triton:
            return False
        suits_chip = by_condition.get(patch.condition, True)
        if patch.id == "mtp.recycle-deepseek" and self.ascend in WITH_OWN_MTP_LAYER:
            return False
        return suits_chip and self.has_packages(patch) and super().expects(patch)


ASCEND_ROWS = [
    AscendRow(release.partition("rc")[0], release, chip)
    for chip in ("A2", "310P")
    for release in RELEASES
    if (release, chip) != ("0.9.1", "310P")  # it does not run on that chip
]
ASCEND_ROWS += [AscendRow(each.partition("rc")[0], each, f"A2{TRITON}") for each in RELEASES[3:]]
