"""Old vLLM releases beside transformers 5, as users install them to get a new model."""

from dataclasses import dataclass

from tests import environments
from tests.matrix.row import Row


@dataclass(frozen=True)
class MixedRow(Row):
    transformers: str = ""
    kind = "mixed"

    @property
    def name(self):
        return f"{self.vllm}+transformers-{self.transformers}"

    @property
    def versions(self):
        return {**super().versions, "transformers": self.transformers}

    def build(self):
        upgrade = f"transformers=={self.transformers}"
        return environments.official(self.vllm, name=f"vllm-{self.name}", upgrade=upgrade)


MIXED_ROWS = [
    MixedRow("0.11.0", "5.0.0"),
    MixedRow("0.16.0", "5.2.0"),
    MixedRow("0.17.1", "5.3.0"),
    MixedRow("0.18.0", "5.5.0"),
]
