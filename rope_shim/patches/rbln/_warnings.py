"""What the optimum-rbln patches tell someone who exports a model."""

from __future__ import annotations

from rope_shim.core.log import logger
from rope_shim.core.swaps import Target

_said: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        logger.warning(message)


def warn_of_new_table(target: Target, rope_type: str) -> None:
    target.acted(changes_keys=True)
    warn_once(
        f"corrected optimum-rbln's {rope_type} rope table. The table is compiled into the model, "
        "so export again any copy of this model that was compiled without rope-shim"
    )
