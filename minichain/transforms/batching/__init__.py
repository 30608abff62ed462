"""vmap: write a function for one example, and run it on a batch.

1. ``batcher``: while the function runs on one example, repeats each operation on them all.
2. ``rules``: how one operation is repeated. ``application`` is what a rule is given.
3. ``vmap``: the function that users call, with its axes and chunks.

``side_effects`` makes the call of the function. It decides whether that one run can stand for all,
and otherwise loops. ``folding``, ``indexing`` and ``array_calls`` have more rules.
"""
