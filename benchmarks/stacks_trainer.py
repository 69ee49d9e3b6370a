"""The trainer's side of stacks.py, which runs it beside an engine."""

import gc
import json
import sys
import tempfile
from pathlib import Path

ROLLOUTS, NEW_TOKENS, PROMPT_CHARACTERS = 4, 64, 1000


def step(scratch, model, settings):
    """One step of GRPO. The gap is TRL's own metric, taken before the weights change."""
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer
    from vllm import _custom_ops

    # The CPU engine drops the weights that it has packed for oneDNN, so TRL could not send it any.
    _custom_ops._supports_onednn = False

    class Recording(GRPOTrainer):
        def _generate_and_score_completions(self, inputs):
            self.batch = super()._generate_and_score_completions(inputs)
            return self.batch

    def length(completions, **_):
        return [float(len(each)) for each in completions]

    text = json.loads(Path(scratch, "texts.json").read_text())[0]["text"][:PROMPT_CHARACTERS]
    prompt = [{"role": "user", "content": f"Explain this at length.\n\n{text}"}]
    folder = tempfile.mkdtemp(dir=scratch)
    config = GRPOConfig(
        folder,
        use_cpu=True,
        use_vllm=True,
        vllm_mode="colocate",
        vllm_max_model_length=512,
        bf16=False,  # emulated, its backward pass takes minutes
        model_init_kwargs={"dtype": "float32", "device_map": None, **settings},
        num_generations=ROLLOUTS,
        per_device_train_batch_size=ROLLOUTS,
        max_completion_length=NEW_TOKENS,
        gradient_checkpointing=False,
        max_steps=1,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    trainer = Recording(model, length, config, Dataset.from_list([{"prompt": prompt}]))
    trainer.train()
    keys = ("prompt_ids", "completion_ids", "completion_mask", "sampling_per_token_logps")
    file = Path(folder, "rollouts.json")
    file.write_text(json.dumps([trainer.batch[key].tolist() for key in keys]))
    logged = trainer.state.log_history[0]
    gap = {each: logged[f"sampling/sampling_logp_difference/{each}"] for each in ("mean", "max")}
    return {**gap, "file": str(file)}


def rescore(scratch, model, files):
    """The same metric, for rollouts from another venv. TRL's server mode needs a GPU."""
    import torch
    from transformers import AutoModelForCausalLM

    policy = AutoModelForCausalLM.from_pretrained(model, dtype="float32").requires_grad_(False)
    results = []
    for file in files:
        prompts, completions, mask, sampled = map(torch.tensor, json.loads(Path(file).read_text()))
        ids = torch.cat([prompts, completions], dim=1)  # one prompt, so none is padded
        logits = policy(ids, logits_to_keep=completions.shape[1] + 1).logits[:, :-1]
        scored = logits.float().log_softmax(-1).gather(-1, completions[..., None])[..., 0]
        gap = (scored - sampled).abs()[mask.bool()]
        results.append({"mean": gap.mean().item(), "max": gap.max().item()})
    return results


if __name__ == "__main__":
    gc.set_threshold(500_000)
    action = {"step": step, "rescore": rescore}[sys.argv[1]]
    print("RESULT", json.dumps(action(**json.loads(sys.argv[2]))), flush=True)
