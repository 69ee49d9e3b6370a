"""Lets openPangu's MTP run the `forward` that it inherits from DeepSeek's.

That `forward` came to return a pair, which the proposer unpacks only for DeepSeek, and then to
read a setting that openPangu's decoder block does not have.
"""

from __future__ import annotations

from typing import Any

from rope_shim.compat import plugins
from rope_shim.core.swaps import Function, Target
from rope_shim.patches.mtp import _normed_state
from rope_shim.probing import Finding, defect_if_raises, in_vllm


def apply(target: Target) -> None:
    _normed_state.norm_in_layer(target, "OpenPanguMultiTokenPredictorLayer")
    _normed_state.no_norm_in_logits(target, "OpenPanguMultiTokenPredictor")

    @target.wrap("OpenPanguMultiTokenPredictorLayer.__init__")
    def declare_whole_output(original: Function, layer: Any, *args: Any, **kwargs: Any) -> None:
        original(layer, *args, **kwargs)
        target.acted(changes_keys=False)
        if not hasattr(layer.mtp_block, "use_sequence_parallel_moe"):
            layer.mtp_block.use_sequence_parallel_moe = False  # its MoE gathers its own output

    @target.wrap("OpenPanguMultiTokenPredictor.forward")
    def return_one_state(original: Function, *args: Any, **kwargs: Any) -> Any:
        output = original(*args, **kwargs)
        return output[0] if isinstance(output, tuple) else output


@in_vllm()
def probe() -> Finding:
    from rope_shim.probing.fixtures import drafts, testbed

    testbed.leave_to(plugins.RBLN, plugins.ASCEND_WITH_COPIED_LAYER)
    predictor = drafts.build(testbed.model_module("openpangu_mtp").OpenPanguMultiTokenPredictor)
    positions, embeddings, previous = drafts.inputs()
    with defect_if_raises(AttributeError):
        output = predictor(None, positions, previous, embeddings.clone())
    if isinstance(output, tuple):
        return Finding.check(False, "the draft returns a pair where one tensor is expected")
    want = drafts.expected(predictor, positions, embeddings, previous)
    return drafts.measure((predictor.compute_logits(output), want))
