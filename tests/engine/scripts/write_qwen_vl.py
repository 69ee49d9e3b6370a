"""Saves a tiny random Qwen2.5-VL that uses YaRN, and scores a prompt with it in float32."""

import json
import sys

import torch
from transformers import Qwen2_5_VLConfig, Qwen2_5_VLForConditionalGeneration

VOCABULARY = 320
TEXT = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 1024,
    "initializer_range": 0.1,  # large enough for attention, and so position, to matter
    "bos_token_id": 0,
    "eos_token_id": 1,
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 1e6,
        "factor": 4.0,
        "original_max_position_embeddings": 256,
        "mrope_section": [16, 24, 24],
    },
}
VISION = {
    "depth": 1,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_heads": 1,
    "out_hidden_size": 256,
    "fullatt_block_indexes": [0],
}


@torch.no_grad()
def main(folder):
    torch.manual_seed(1)
    config = Qwen2_5_VLConfig(text_config=TEXT, vision_config=VISION)
    Qwen2_5_VLForConditionalGeneration(config).bfloat16().save_pretrained(folder)
    model = Qwen2_5_VLForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    prompt = torch.randint(2, 256, (180,))
    logprobs = model(prompt[None]).logits[0].log_softmax(-1)[torch.arange(179), prompt[1:]]
    print("RESULT", json.dumps({"prompt": prompt.tolist(), "logprobs": logprobs.tolist()}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
