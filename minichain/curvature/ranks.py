"""Processes that each hold a shard of the data: rank 0 drives, and the others serve.

If each rank ran its own copy of a solver, unlike processors would round differently, and the
copies would drift apart. So rank 0 alone runs it. Whenever it needs all the data, it sends the
others an order: an object's number, a method's name and the arguments. Then all make that call.
"""

import functools
import itertools
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakValueDictionary

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.device import get_device_from_array, to_cpu
from minichain.curvature.exchange import Exchange

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

# Vectors that are further apart than this share of their largest entry are a mistake.
_DRIFT = 1e-4


class OneProcess:
    """The only rank, which has nobody to talk to."""

    index = 0
    is_first = True
    is_alone = True
    #: Whether the other ranks are waiting for this one's orders.
    is_driving = False

    def together(self) -> AbstractContextManager[None]:
        """Inside this block, an error on one rank is an error on all."""
        return nullcontext()

    def gather(self, topic: str, value: Any) -> list[Any]:
        """Return every rank's value."""
        return [value]

    def of_first(self, value: T) -> T:
        """Return rank 0's value."""
        return value

    def agreed(self, what: str, array: Array) -> Array:
        """Return rank 0's array, and raise if another's differs by more than a solver's drift."""
        return array

    def require_same(self, what: str, array: Array) -> None:
        """Raise unless every rank has the same array, but for the last digit."""

    def sum(self, vector: Array) -> Array:
        """Return the sum of every rank's vector."""
        return vector

    def enrol(self, owner: object) -> None:
        """Let orders name this object. Every rank enrols its own at the same time."""

    def drive(self, task: str, work: Callable[[], T]) -> T:
        """Do the work on rank 0 while the others serve, and give all its result or its error."""
        return work()

    def everywhere(self, owner: object, method: str, *args: Any) -> Any:
        """Call a method that every rank must call, and tell the others if they are serving."""
        return getattr(owner, method)(*args)

    def product(self, owner: object, method: str, v: Array) -> Array:
        """Do the same for a method that ends in a sum, which serving ranks have no use for."""
        return getattr(owner, method)(v)


class _Order(NamedTuple):
    owner: int
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_product: bool = False


class _End(NamedTuple):
    result: Any = None
    error: BaseException | None = None


class Ranks(OneProcess):
    """The processes of an mpi4py communicator."""

    is_alone = False

    def __init__(self, comm: Any) -> None:
        self.exchange, self.index, self.is_first = Exchange(comm), comm.rank, comm.rank == 0
        self._inside = self._in_product = False
        self._owners: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._numbers = itertools.count()

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._inside:
            yield
        else:
            with self._state(_inside=True), self.exchange.sharing_errors():
                yield
            self.exchange.raise_interrupt()

    def gather(self, topic: str, value: Any) -> list[Any]:
        self._refuse_alone()
        return self.exchange.gather(topic, value)

    def of_first(self, value: T) -> T:
        return value if self.is_driving else self.gather("choosing a seed", value)[0]

    def agreed(self, what: str, array: Array) -> Array:
        return array if self.is_driving else self._near_first(what, array, _DRIFT)

    def require_same(self, what: str, array: Array) -> None:
        if not self._in_product:  # whose vector came with the order
            self._near_first(what, array, 16 * float(np.finfo(array.dtype).eps))

    def _near_first(self, what: str, array: Array, tol: float) -> Array:
        own = np.ascontiguousarray(to_cpu(array))
        if len(set(self.gather(f"comparing {what}", (own.shape, zlib.crc32(own.data))))) == 1:
            return array
        first = self.exchange.broadcast(f"comparing {what}", own)
        is_near = first.shape == own.shape and abs(own - first).max() <= tol * abs(first).max()
        if not all(self.gather(f"comparing {what}", is_near)):
            raise ValueError(
                f"The ranks have different {what}. Only their data may differ. If each runs "
                "its own copy of a solver, have rank 0 run it, with drive()."
            )
        return get_device_from_array(array).send(first)

    def sum(self, vector: Array) -> Array:
        self._refuse_alone()
        # Through the host, since few builds of MPI can read a GPU's memory.
        total = self.exchange.sum(np.ascontiguousarray(to_cpu(vector)), not self._in_product)
        return get_device_from_array(vector).send(total)

    def enrol(self, owner: Any) -> None:
        owner._number = self.gather("building", next(self._numbers))[0]
        self._owners[owner._number] = owner

    def drive(self, task: str, work: Callable[[], T]) -> T:
        if self.is_driving:
            return work()
        with self.together():
            self.gather(f"starting {task}", None)
            end = self._lead(work) if self.is_first else self._serve()
            self.exchange.all_know = end.error is not None
            if end.error is not None:
                raise end.error
            return end.result

    def everywhere(self, owner: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if self.is_driving and hasattr(owner, "_number"):  # a sum has none, but its terms do
            return self._obey(self._send(_Order(owner._number, method, args, kwargs)))
        return getattr(owner, method)(*args, **kwargs)

    def product(self, owner: Any, method: str, v: Array) -> Array:
        if self.is_driving:
            return self._obey(self._send(_Order(owner._number, method, (v,), {}, True)))
        return getattr(owner, method)(v)

    def _lead(self, work: Callable[[], Any]) -> _End:
        with self._state(is_driving=True):
            try:
                return self._send(_End(work()))
            except BaseException as error:
                if not self.is_driving:  # the others have stopped serving
                    raise
                self._send(_End(error=_portable(error)))
                return _End(error=error)

    def _serve(self) -> _End:
        own_error = None
        while isinstance(order := self.exchange.broadcast("serving", None), _Order):
            # Rank 0 hears of an error, and decides whether to go on.
            try:
                own_error = None
                self._obey(order)
            except BaseException as error:
                own_error = error
            self.exchange.all_know = False
        return _End(error=own_error) if order.error and own_error else order

    def _send(self, message: T) -> T:
        # What cannot be sent must fail now, and not while the others wait inside MPI.
        try:
            pickle.dumps(message, 5, buffer_callback=lambda array: None)
        except Exception as error:
            raise TypeError(f"Rank 0 cannot send this to the others: {error}") from error
        self.is_driving = self.exchange.all_know = False
        self.exchange.broadcast("serving", message)
        self.is_driving = True
        return message

    def _obey(self, order: _Order) -> Any:
        state = self._state(is_driving=False, _in_product=order.is_product)
        with state, self.exchange.sharing_errors():
            if (owner := self._owners.get(order.owner)) is None:
                raise RuntimeError("Rank 0 uses an operator that this rank has deleted")
            return getattr(owner, order.method)(*order.args, **order.kwargs)

    def _refuse_alone(self) -> None:
        if self.is_driving:
            raise RuntimeError(
                "This needs every rank, but only rank 0 runs the function given to drive(). "
                "Do it beforehand, as with making an operator."
            )

    @contextmanager
    def _state(self, **values: bool) -> Iterator[None]:
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


def served(method: Method) -> Method:
    """Mark a method that every rank must run, of an enrolled object that has ``_ranks``."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._ranks.is_driving:
            return self._ranks.everywhere(self, method.__name__, *args, **kwargs)
        return method(self, *args, **kwargs)

    return cast(Method, call)


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"Rank 0 failed with {type(error).__name__}: {error}")


def ranks_of(comm: Any) -> OneProcess:
    """Operators on one communicator share their Ranks, so that one solver can use several."""
    if comm is None:
        return OneProcess()
    if not hasattr(comm, "Allreduce"):
        raise TypeError(
            "comm must be an mpi4py communicator, such as MPI.COMM_WORLD, "
            f"not {type(comm).__name__}"
        )
    if comm.Get_attr(_key()) is None:
        comm.Set_attr(_key(), Ranks(comm))
    return comm.Get_attr(_key())


@functools.cache
def _key() -> int:
    from mpi4py import MPI

    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, ranks: ranks.exchange.close())
