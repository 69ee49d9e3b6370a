"""`check` compares what a vision tower puts out, and finds a rope that is wrong in it."""

from rope_shim.harness import models
from rope_shim.harness.stubs import replaced
from tests.patches.checked import faults, folder_with, report

TEXT = {"hidden_size": 128, "num_attention_heads": 1, "num_key_value_heads": 1}
TEXT.update(num_hidden_layers=1, max_position_embeddings=1024, rope_theta=1e6)
TEXT.update(rope_scaling={"rope_type": "default", "mrope_section": [16, 24, 24]})
# Published configs have these keys. Beside vLLM 0.9.2, transformers gives them no defaults.
TEXT.update(hidden_act="silu", intermediate_size=32, rms_norm_eps=1e-6, vocab_size=152064)
TEXT.update(vision_start_token_id=151652, vision_end_token_id=151653)
CONFIG = {"architectures": ["Qwen2VLForConditionalGeneration"], "model_type": "qwen2_vl", **TEXT}


def test_a_sound_tower_is_compared(tmp_path):
    found = report(folder_with(tmp_path, {**CONFIG, "vision_config": {"depth": 4}}))
    assert (found["patched"], found["tower_compared"]) == ("right", "vision"), found
    assert not [each for each in found["not_checked"] if "tower" in each]


def test_a_tower_with_other_frequencies_is_wrong(tmp_path):
    tower_class = models.model_module("qwen2_vl").Qwen2VisionTransformer
    build = tower_class.__init__

    def planted(tower, *args, **kwargs):
        build(tower, *args, **kwargs)
        tower.rotary_pos_emb.theta = 100.0  # from which older ones work their table out again
        for table in tower.rotary_pos_emb.buffers():
            table.copy_(table.flip(-1))

    with replaced(tower_class, "__init__", planted):
        found = report(folder_with(tmp_path, {**CONFIG, "vision_config": {"depth": 4}}))
    assert "tower: the vision tower attends otherwise" in faults(found)


def test_a_tower_that_the_line_does_not_use_is_not_run(tmp_path):
    folder = folder_with(tmp_path, {**CONFIG, "vision_config": {"depth": 4}})
    found = report(folder, "--limit-mm-per-prompt", {"image": 0, "video": 0})
    assert found["tower_compared"] is None
