"""The families for which transformers' MTP model is a reference, and how each names its layer.

Transformers claims DeepSeek-V3, GLM-4.5, ERNIE 4.5 and Step. docs/mtp.md says what the others were
checked against.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Family:
    """In the names, {layers} is the path of the target's layers and {n} is their number."""

    block: str
    joint: tuple[str, str, str]  # the embedding's norm, the state's norm and the projection
    final_norm: str | None  # None where it is the target's
    copies: dict[str, str] = field(default_factory=dict)  # of the "embedding" and the "head"
    count_key: str = "num_nextn_predict_layers"
    layer_type: str = "full_attention"
    lists_run_on: bool = False  # whether the config's lists by layer hold the draft's too
    is_dense: bool = False  # whether it has no experts, though the target has
    steps: int = 3


def _after_the_last(final_norm: str, copies: dict[str, str], **more: Any) -> Family:
    home = "{layers}.{n}"
    joint = (f"{home}.enorm", f"{home}.hnorm", f"{home}.eh_proj")
    copies = {f"{home}.{name}": each for name, each in copies.items()}
    return Family(home, joint, f"{home}.{final_norm}", copies, **more)


def _as_qwen(**more: Any) -> Family:
    joint = ("mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.fc")
    return Family("mtp.layers.0", joint, "mtp.norm", **more)


_DEEPSEEK = _after_the_last(
    "shared_head.norm", {"embed_tokens": "embedding", "shared_head.head": "head"}
)
_ERNIE_JOINT = ("model.mtp_emb_norm.0", "model.mtp_hidden_norm.0", "model.mtp_linear_proj.0")
# By the language model's type, less any "_text".
FAMILIES = {
    **dict.fromkeys(("deepseek_v3", "deepseek_v32", "glm_moe_dsa"), _DEEPSEEK),
    **dict.fromkeys(("glm4_moe", "glm4_moe_lite", "glm_ocr"), _DEEPSEEK),
    "ernie4_5_moe": Family("model.mtp_block.0", _ERNIE_JOINT, None, is_dense=True),
    "exaone4": _as_qwen(layer_type="sliding_attention"),
    "hy_v3": _after_the_last("final_layernorm", {}),
    "qwen3_next": _as_qwen(),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), _as_qwen(count_key="mtp_num_hidden_layers")),
    # Its later steps have layers of their own, and are given the state from before the norm.
    "step3p5": _after_the_last(
        "transformer.shared_head.norm",
        {"transformer.shared_head.output": "head"},
        layer_type="sliding_attention",
        lists_run_on=True,
        is_dense=True,
        steps=1,
    ),
}
