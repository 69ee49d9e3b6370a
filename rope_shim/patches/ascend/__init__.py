"""vllm-ascend. By default only what the vendor gets wrong or lacks goes to our back end."""
