"""One module per patch, in a folder per id prefix. A name that starts with `_` is shared fix code.

These modules are imported while vLLM is still loading, so none imports it at the top level.
"""
