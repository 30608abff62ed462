"""The whole engine. The algorithm is in the first four files:

1. ``variable``: an array and its place in the graph.
2. ``function_node``: one operation, which adds itself to the graph as it runs.
3. ``backprop``: the walk back through that graph.
4. ``gradients``: ``backward()`` and ``grad()``, which start the walk and hand over its results.

Look the others up when you meet them:

- ``config``: the switches, such as ``enable_backprop``.
- ``observer``: how jit, vmap and the debugging tools watch the engine. ``debug`` is one such tool.
- ``sums``: the gradient that each value has received so far, added up accurately.
- ``passes``: the settings under which a derivative is computed.
- ``traits``: what a node can declare about itself.
- ``writes`` and ``aliases``: what keeps ``x.array[0] = 1`` and ``x += 1`` from spoiling a graph.
- ``access``: what the rest of the package may do with a Variable's private parts.

A call into ``minichain.checks`` only looks for a mistake or words an error, so read past it.
"""

from minichain.core import gradients  # noqa: F401  # which gives Variable its backward()
