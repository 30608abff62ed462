"""Turning a Python function into a program, by watching it run.

1. ``tracer``: follows values through a run. jit's recorder and vmap's batcher are both tracers.
2. ``recorder``: writes down each operation as a step of a program.
3. ``replay``: record once, and from then on run the program. This is enough for a backward pass.
4. ``recording``: the same for a user's function, which may read and change anything.

Look the others up when you meet them:

- ``signature``: the shapes and dtypes of a call's arguments.
- ``stand_ins`` and ``arguments``: the Variables that take the place of plain arrays.
- ``function_recorder`` and ``refusals``: noise, side effects, and why there may be no program.
- ``results``: how the function's result is put together from the program's arrays.
- ``fingerprint/`` and ``guards``: what else the function reads, and whether that has changed.
- ``shortcut``: the same checks as generated code, for a call that comes again and again.
- ``transcript``: whether two runs did the same.
- ``skeleton``: the graph that a run built, without its arrays.
- ``recompute``: what ``F.forget`` becomes in a program.
- ``repeating``: running a function's Python again as it first ran, where there is no program.
"""
