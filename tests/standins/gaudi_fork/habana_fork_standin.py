"""Gives official vLLM the faults that Habana's fork has had, all at once."""

import functools

import wrapt


@wrapt.when_imported("vllm.model_executor.layers.rotary_embedding")
def _prepare_cos_sin_once(module):
    import prepared_rope
    from habana_frameworks.torch.hpex import kernels

    def prepare_cos_sin(self, positions, offsets=None, recompute_cos_sin=False):
        cache = self._buffers.get("long_short_cos_sin_cache")
        prepared_rope.prepare(
            self, self.cos_sin_cache if cache is None else cache, positions, offsets
        )

    def forward_hpu(self, positions, query, key, offsets=None):
        if hasattr(self, "scaling_factors"):
            self.prepare_cos_sin(positions, offsets)
        tokens = positions.shape[0] * positions.shape[1]
        return prepared_rope.turn(kernels.apply_rotary_pos_emb, self, tokens, query, key)

    phi3 = module.Phi3LongRoPEScaledRotaryEmbedding
    phi3.forward_native = phi3.forward
    build = phi3.__init__

    def dispatching(self, *args, **kwargs):
        """The fork makes it a custom op."""
        build(self, *args, **kwargs)
        self.is_fused = module.RotaryEmbedding.enabled()

    def forward(self, *args, **kwargs):
        return (self.forward_hpu if self.is_fused else self.forward_native)(*args, **kwargs)

    phi3.__init__, phi3.forward = functools.wraps(build)(dispatching), forward
    for rope_class in (module.RotaryEmbedding, phi3):
        rope_class.prepare_cos_sin, rope_class.forward_hpu = prepare_cos_sin, forward_hpu


@wrapt.when_imported("vllm.worker.hpu_worker")
def _take_the_wrapper_for_the_runner(module):
    def __init__(
        self,
        vllm_config,
        local_rank,
        rank,
        distributed_init_method,
        is_driver_worker=False,
        model_runner_cls=None,
    ):
        runner_class = module.HPUModelRunner
        if model_runner_cls is not None:
            runner_class = model_runner_cls
        self.model_runner = runner_class(vllm_config=vllm_config)
        if model_runner_cls is not None:
            self.model_runner = model_runner_cls(self.model_runner)

    module.HPUWorker.__init__ = __init__
