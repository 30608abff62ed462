"""See the graph, the backward pass, and where time and memory go.

``draw`` and ``trace`` both describe a graph as a ``diagram``, through ``builder``.
``lanes`` and ``layout`` place its boxes, and ``svg``, ``png``, ``dot`` and ``page`` write it.
"""

from minichain.explain.drawing import Drawing, draw
from minichain.explain.hooks import FunctionHook, TimerHook
from minichain.explain.retained import RetainedBytes, retained_bytes
from minichain.explain.walkthrough import Trace, trace

__all__ = [
    "Drawing",
    "FunctionHook",
    "RetainedBytes",
    "TimerHook",
    "Trace",
    "draw",
    "retained_bytes",
    "trace",
]
