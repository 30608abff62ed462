"""The training loop, ready made: a Trainer repeats an updater's step and runs extensions.

A *trigger* says when an extension runs. It is a pair such as ``(5, "epoch")``, a function that
takes the trainer and returns true or false, or one of :mod:`minichain.training.triggers`.
"""

from minichain.training import extensions, triggers
from minichain.training.extension import (
    PRIORITY_EDITOR,
    PRIORITY_READER,
    PRIORITY_WRITER,
    Extension,
    make_extension,
)
from minichain.training.trainer import Trainer
from minichain.training.updaters import StandardUpdater, Updater

__all__ = [
    "PRIORITY_EDITOR",
    "PRIORITY_READER",
    "PRIORITY_WRITER",
    "Extension",
    "StandardUpdater",
    "Trainer",
    "Updater",
    "extensions",
    "make_extension",
    "triggers",
]
