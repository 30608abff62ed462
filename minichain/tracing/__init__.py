"""What a Python function reads and changes. jit, vmap and the curvature operators share this.

1. ``fingerprint``: all that it can reach. ``source`` says which names its code uses.
2. ``changes``: what one run changed.
3. ``signature``: the shapes and dtypes of its arguments.
4. ``trace``: whether two runs did the same.
"""
