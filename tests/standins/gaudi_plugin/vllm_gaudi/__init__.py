"""Stands in for vllm-gaudi 0.16, with its rotary faults."""
