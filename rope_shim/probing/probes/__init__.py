"""The shipped patches' probes. That of `rope.yarn-gain` is `yarn_gain` in `rope.py`."""
