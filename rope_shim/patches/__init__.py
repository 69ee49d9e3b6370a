"""One module per patch, in a folder per id prefix, each with an `apply` and a `probe`.

These modules are imported while vLLM is still loading, so none imports it at the top level.
"""
