"""Runs programs that were written for Chainer. Nothing changes until :func:`install`."""

from minichain.compat.importing import install
from minichain.compat.run import run_script

__all__ = ["install", "run_script"]
