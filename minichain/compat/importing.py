"""Makes ``import chainer`` give minichain.

Where minichain has a module at Chainer's path, both names are that one module. Any other
path gets an empty module. Each then receives a ``__getattr__`` for the names that Chainer
has in that place and minichain keeps in another.
"""

import importlib
import sys
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import minichain
from minichain.compat import chainerx, members, noise
from minichain.compat.chainer_paths import PLACES

ADVICE = 'The page "Coming from Chainer" lists what there is.'


def install() -> None:
    """Make ``chainer`` and its submodules name minichain's, for the rest of this process.

    From then on, dropout and other noise on the CPU draw the numbers that Chainer
    draws from the same ``np.random.seed``.

    Raises:
        RuntimeError: The real Chainer has been imported already.
    """
    if sys.modules.get("chainer") is minichain:
        return
    if sys.modules.get("chainer") is not None:
        raise RuntimeError(
            "another chainer is imported already: call install() before importing it"
        )
    members.attach()
    noise.draw_as_chainer_does()
    for path in PLACES:
        if module := _own_module(path):
            _extend(module, path)
    sys.meta_path.insert(0, _Importer())
    sys.modules["chainer"], sys.modules["chainerx"] = minichain, chainerx


def _own_module(path: str) -> ModuleType | None:
    name = "minichain" + path.removeprefix("chainer")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _extend(module: ModuleType, path: str) -> ModuleType:
    vars(module)["__getattr__"] = partial(_look_up, module, path, vars(module).get("__getattr__"))
    return module


def _look_up(module: ModuleType, path: str, own_getattr: Any, name: str) -> Any:
    if name == "__path__":  # only a package may have submodules
        return []
    if own_getattr is not None:
        try:
            return own_getattr(name)
        except AttributeError:
            pass
    if (child := f"{path}.{name}") in PLACES:
        setattr(module, name, _extend(ModuleType(child), child))
        return getattr(module, name)
    if name == "__all__":
        return [n for source in _sources(path) for n in source.__all__]
    for source in () if name.startswith("__") else _sources(path):
        if name in source.__all__:
            return getattr(source, name)
    raise AttributeError(f"minichain has no {path}.{name}. {ADVICE}")


def _sources(path: str) -> Any:
    return (importlib.import_module(f"minichain.{source}") for source in PLACES[path].split())


class _Importer:
    """Answers ``import chainer.a.b`` with the attribute ``b`` of ``chainer.a``."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("chainer."):
            return None
        if not isinstance(self._find(name), ModuleType):
            raise ModuleNotFoundError(f"minichain has no {name}. {ADVICE}", name=name)
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Loading the file again under a second name would make a second Variable class.
        sys.modules[module.__name__] = self._find(module.__name__)

    def _find(self, name: str) -> Any:
        parent, _, child = name.rpartition(".")
        return getattr(sys.modules[parent], child, None)
