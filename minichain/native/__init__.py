"""From a program to machine code, for ``jit(f, fuse=True)``.

    program --lower--> primitives --fuse--> loops --print--> C, or GPU kernels --build--> one call

1. ``primitives``: the few things that all operations are made of. They read through ``views``.
2. ``lowering``: runs a step's forward on ``placeholders``, which note its primitives.
3. ``loops``: puts primitives into shared loops, and ``arena`` plans their memory.
4. ``c/``: prints the loops as C, builds it and calls it. ``gpu`` prints kernels instead.

Look the others up when you meet them:

- ``operations``, ``indexing`` and ``products``: NumPy's operations, in terms of primitives.
- ``formulas``: each elementwise function as text.
- ``stretches``: which steps go into one C function, and which stay on NumPy.
- ``trial``: the comparison with NumPy that a user's node must pass first.
"""
