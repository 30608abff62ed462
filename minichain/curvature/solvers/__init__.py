"""What products alone can tell of a symmetric matrix. Nothing here knows where it comes from.

Each solver is a function of an ``Operator``, which ``matrix`` defines.

- ``eigen``: the eigenvalues at one end of the spectrum.
- ``estimates``: the trace and the diagonal. ``xtrace`` is a better trace.
- ``density``: the whole spectrum, from the recurrence in ``lanczos``. ``checkpoint`` saves a run.
- ``solve``: linear systems.
"""
