"""`rope-shim check`. A model passes through `read`, `scores` and `draft`, in that order.

`table` is what `scores` falls back on, and `causes` explains what either finds.
No folder imports a later one.
"""
