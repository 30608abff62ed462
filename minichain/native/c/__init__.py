"""The CPU's target: C, built by the system's compiler.

1. ``source``: the whole file, with a function for each loop and one that calls them in turn.
2. ``loops``: one fused loop. ``minichain.h`` has the exp, log, sin and tanh that it calls.
3. ``products``: one matrix product. ``vectors.h`` has its helpers.
4. ``call``: hands NumPy's arrays to the built code, through ``call.h``.

``compiler`` finds the compiler and runs it, and ``cache`` keeps what it has built.
"""
