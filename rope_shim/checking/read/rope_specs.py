"""Turns the ropes that a config asks for into specs for the float64 reference."""

from __future__ import annotations

from rope_shim.checking.read import rope_settings
from rope_shim.checking.read.spellings import Json
from rope_shim.probing.reference.scaling import Spec


def read_specs(text: Json, filled: Json, served: int) -> dict[str, Spec]:
    """By layer type. `filled` is the same config with its class's defaults."""
    whole = {**filled, **{key: value for key, value in text.items() if value is not None}}
    specs = {}
    for layer, settings in rope_settings.read_ropes(text, filled).items():
        if whole.get("qk_rope_head_dim") and settings["rope_type"] == "yarn":
            settings["rope_type"] = "deepseek_yarn"
        head, width = rope_settings.read_shape(whole, layer, settings)
        if width != int(head * settings.get("partial_rotary_factor", 1)):
            settings["partial_rotary_factor"] = (width + 0.5) / head if width < head else 1
        specs[layer] = Spec(head, rope_settings.read_length(whole) or served, settings)
    return specs
