from rebel import _NeedsTheCompiler


class CompileContext(_NeedsTheCompiler):
    pass
