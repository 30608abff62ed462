"""What can be done with a computation, besides running it. Each part can be read alone.

Forward mode and Taylor mode, which ``minichain/derivatives.py`` calls:

1. ``tangents``: one node's forward mode, from its kind and its backward.
2. ``series``: the same for every order, over a graph.
3. ``stream``: order 1 without keeping the graph.
4. ``point`` and ``functional``: the arguments.
5. ``live_mask``: in either mode, keeps a masked infinity out of the result.

vmap, in ``batching/``:

1. ``batcher``: repeats each node on the whole batch.
2. ``call`` and ``rules``: how. ``folding``, ``indexing`` and ``constants`` have more rules.
3. ``runs``: whether one run can stand for all, and the loop to fall back on.
4. ``vmap``: axes and chunks.

jit:

1. ``program``: a flat list of steps over numbered slots, and how it prints.
2. ``recorder``: writes the steps down while eager code runs once.
3. ``simplify`` and ``runner``: make the list shorter, and run it.
4. ``jit``: the cache of programs behind :func:`minichain.jit`. ``budget`` limits the recording.
5. ``compiled``: one entry of that cache, which ``recording`` and ``function_recorder`` make.
6. ``skeleton``: how the results of a program get a graph.
7. ``guards`` and ``arguments``: with ``minichain/tracing``, how jit knows that a program holds.
"""
