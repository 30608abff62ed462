"""What ``python -m minichain run`` does."""

import os
import runpy
import sys

from minichain.compat.importing import ADVICE, install


def run_script(path: str, args: list[str]) -> None:
    """Run a script as ``python path *args`` would, with ``chainer`` standing for minichain."""
    if not os.path.exists(path):
        raise SystemExit(f"minichain run: there is no script {path}")
    install()
    sys.argv = [path, *args]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        runpy.run_path(path, run_name="__main__")
    except (AttributeError, ImportError, TypeError) as error:
        if _may_be_a_gap(error) and ADVICE not in str(error):
            error.add_note(f"If Chainer has this, then minichain lacks it. {ADVICE}")
        raise


def _may_be_a_gap(error: Exception) -> bool:
    if isinstance(error, AttributeError):
        return any(cls.__module__.startswith("minichain") for cls in type(error.obj).__mro__)
    if isinstance(error, ImportError):
        return (error.name or "").startswith(("minichain", "chainer"))
    return "unexpected keyword argument" in str(error)
