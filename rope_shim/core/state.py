"""The states that a patch can be in."""

from enum import Enum


class State(str, Enum):
    OFF = "off"
    STOOD_DOWN = "stood-down"
    # Predictions.
    WILL_APPLY = "will-apply"
    CONDITIONAL = "conditional"
    # Only a running process knows these.
    PENDING = "pending"
    APPLIED = "applied"
    FAILED = "failed"
