"""Stands in for Rebellions' compiler, as far as optimum-rbln needs it to import."""


class _NeedsTheCompiler:
    def __init__(self, *args, **kwargs):
        raise NotImplementedError("the stand-in for rebel cannot compile or run a model")


class RBLNCompiledModel(_NeedsTheCompiler):
    pass


class Runtime(_NeedsTheCompiler):
    pass
