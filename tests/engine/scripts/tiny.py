"""A random model whose output depends strongly on its rope, and transformers' answers from it."""

import torch

VOCABULARY = 256
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 256, "intermediate_size": 32, "pad_token_id": 0}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2}


def build(model_class, **settings):
    torch.manual_seed(0)
    model = model_class(model_class.config_class(**SIZES, **settings)).eval()
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            spread = 0.05 if "embed" in name else 0 if "down" in name else 1.5 / 16
            weight.data = (torch.randn_like(weight) * spread).bfloat16().float()
    return model


def prompt(length, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(3, VOCABULARY, (1000,), generator=generator)[:length].tolist()


def ask(llm, prompts, max_tokens=1):
    from vllm import SamplingParams

    every = {"logprobs": VOCABULARY, "detokenize": False, "ignore_eos": True}
    sampling = SamplingParams(temperature=0, max_tokens=max_tokens, **every)
    return llm.generate([{"prompt_token_ids": each} for each in prompts], sampling, use_tqdm=False)


@torch.no_grad()
def error(model, output):
    """Of the log-probs of the answer's last token."""
    answer = output.outputs[0]
    want = model(torch.tensor([[*output.prompt_token_ids, *answer.token_ids[:-1]]])).logits[0, -1]
    got = torch.tensor([answer.logprobs[-1][token].logprob for token in range(VOCABULARY)])
    return float((got - want.log_softmax(-1)).abs().mean())
