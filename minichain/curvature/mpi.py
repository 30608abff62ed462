"""Processes that each hold a shard of the data: rank 0 drives, and the others serve.

If each rank ran its own copy of a solver, unlike processors would round differently, and the
copies would drift apart. So rank 0 alone runs it. Whenever it needs all the data, it sends the
others an order: an object's number, a method's name and the arguments. Then all make that call.

For a product, rank 0 so sends out one vector and gets back the sum of the ranks' results. Each
rank also sends three status messages of 96 bytes. None of this grows with the data.

``OneProcess`` lists what the rest of the package may ask for, ``Ranks`` does it with MPI, and
``Exchange`` sends the messages.
"""

import atexit
import functools
import itertools
import pickle
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np

from minichain.backend.arrays import Array
from minichain.backend.device import get_device_from_array, to_cpu

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., Any])

# Vectors that are further apart than this share of their largest entry are a mistake.
_DRIFT = 1e-4
# Seconds for which a rank that ends listens for the others' farewells.
_LINGER = 1.0
# The bytes in which a rank says what it is about to do.
_SLOT = 96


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

    def product(self, owner: object, method: Callable[[Array], Array], v: Array) -> Array:
        """Have every rank call this method of ``owner``, which ends in a :meth:`sum`."""
        return method(v)


def together(method: Method) -> Method:
    """Mark a method of an object that has ``_ranks``: an error on one rank is an error on all."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._ranks.is_alone:
            return method(self, *args, **kwargs)
        with self._ranks.together():
            return method(self, *args, **kwargs)

    return cast(Method, call)


def served(method: Method) -> Method:
    """Mark a method that needs all the data. If rank 0 calls it alone, the others get an order."""

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self._ranks.is_driving and self._ranks.is_enrolled(self):  # H - G is not, but H is
            return self._ranks.order(self, method.__name__, args, kwargs)
        return method(self, *args, **kwargs)

    return cast(Method, call)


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


class _Order(NamedTuple):
    owner: int
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: If so, the serving ranks have no use for its sum, and are not sent it.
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
        self._numbers: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
        self._counter = itertools.count()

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

    def agreed(self, what: str, array: Array) -> Array:
        return array if self.is_driving else self._near_first(what, array, _DRIFT)

    def require_same(self, what: str, array: Array) -> None:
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

    def enrol(self, owner: object) -> None:
        number = self.gather("building", next(self._counter))[0]
        self._owners[number], self._numbers[owner] = owner, number

    def is_enrolled(self, owner: object) -> bool:
        return owner in self._numbers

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

    def order(self, owner: object, method: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """While driving, have every rank call a method."""
        return self._obey(self._send(_Order(self._numbers[owner], method, args, kwargs)))

    def product(self, owner: object, method: Callable[[Array], Array], v: Array) -> Array:
        if self.is_driving:
            order = _Order(self._numbers[owner], method.__name__, (v,), {}, is_product=True)
            return self._obey(self._send(order))
        self.require_same("vectors", v)
        return method(v)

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


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"Rank 0 failed with {type(error).__name__}: {error}")


class Exchange:
    """A private copy of a communicator, on which no message of the user's can arrive.

    An MPI call waits until every rank has made it, so a rank that raises leaves the others
    waiting. Here every exchange therefore starts with the same call, in which each rank says
    what it is about to do, or that it has failed. A rank whose program ends says so too.
    """

    def __init__(self, comm: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        self._mpi = MPI
        self._comm = pkl5.Intracomm(comm.Dup())  # which sends arrays of any size without a copy
        #: How many exchanges this rank has begun, and how many each had begun when it ended.
        self._count = 0
        self._farewells: dict[int, int] = {}
        self._is_interrupted = False
        #: Whether the error now being raised is being raised on every rank.
        self.all_know = False
        atexit.register(self._say_farewell)

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """Inside this block, an error on one rank is an error on all."""
        self.all_know = False
        try:
            yield
            self.gather("finishing", None)  # another rank may have failed since the last exchange
        except BaseException as error:
            if not self.all_know:
                self._allgather((None, f"{type(error).__name__}: {error}"))
            self.all_know, self._is_interrupted = True, False
            raise

    def gather(self, topic: str, value: Any) -> list[Any]:
        """Return every rank's value, if they are all about to do the same thing."""
        self.raise_interrupt()
        if (said := self._allgather((topic, value))) is None:
            self.all_know = True
            raise RuntimeError(f"Rank {min(self._gone)} has ended, while this one is {topic}.")
        topics, values = zip(*said, strict=True)
        if any(other != topic for other in topics):
            self.all_know = True
            if None in topics:
                rank = topics.index(None)
                raise RuntimeError(f"Rank {rank} failed with {values[rank]}")
            raise RuntimeError(
                f"The ranks are out of step: they are {', '.join(topics)}. "
                "Every rank must call the same methods with the same arguments."
            )
        return list(values)

    def broadcast(self, topic: str, value: Any) -> Any:
        """Return rank 0's value."""
        self.gather(topic, None)
        return self._comm.bcast(value)

    def sum(self, own: np.ndarray, to_all: bool) -> np.ndarray:
        """Add up the ranks' arrays on rank 0. Unless ``to_all``, the others get their own back."""
        total = np.empty_like(own) if to_all or self._comm.rank == 0 else None
        self.gather(f"summing {own.dtype} {own.shape}", None)
        # Not Allreduce, in which each rank may add for itself, and round in its own way.
        self._comm.Reduce(own, total)
        if to_all:
            self._comm.Bcast(total)
        return own if total is None else total

    def close(self) -> None:
        atexit.unregister(self._say_farewell)
        self._comm.Free()

    def _allgather(self, value: Any) -> list[Any] | None:
        """Return every rank's value, or None if a rank has ended and will never give one."""
        if self._gone:
            return None
        # Only arrays can be gathered without blocking. An empty slot says that it was too short.
        own, slots = pickle.dumps(value), np.zeros((self._comm.size, _SLOT), np.uint8)
        if len(own) <= _SLOT:
            slots[self._comm.rank, : len(own)] = bytearray(own)
        self._request = self._comm.Iallgather(self._mpi.IN_PLACE, slots)  # which keeps them alive
        self._count += 1
        try:
            self._wait()
        except KeyboardInterrupt:
            # The others count on this exchange. So finish it, unless Ctrl-C comes again.
            self._is_interrupted = True
            self._wait()
        if self._gone:
            return None
        if not slots[:, 0].all():
            return self._comm.allgather(value)
        return [pickle.loads(slot.data) for slot in slots]

    def _wait(self) -> None:
        started = time.monotonic()
        while not (self._request.Test() or self._gone):
            self._hear_farewells()
            # MPI would spin, and take the processor from a rank that is still at work.
            if (waited := time.monotonic() - started) > 1e-4:
                time.sleep(min(waited / 50, 1e-3))

    def raise_interrupt(self) -> None:
        """Raise the Ctrl-C that came during the last exchange, if one did."""
        if self._is_interrupted:
            self._is_interrupted = False
            raise KeyboardInterrupt

    @property
    def _gone(self) -> list[int]:
        """The ranks that ended before the latest exchange."""
        return [rank for rank, count in self._farewells.items() if count < self._count]

    def _hear_farewells(self) -> None:
        while self._comm.Iprobe(status=(status := self._mpi.Status())):
            self._comm.Recv(count := np.zeros(1, np.int64), status.source)
            self._farewells[status.source] = count[0]

    def _say_farewell(self) -> None:
        if self._mpi.Is_finalized():
            return
        others = set(range(self._comm.size)) - {self._comm.rank}
        count = np.array([self._count], np.int64)
        sends = [self._comm.Isend(count, rank) for rank in others]
        # MPI wants each message received. But to wait for long would hold up an abort.
        deadline = time.monotonic() + _LINGER
        while time.monotonic() < deadline:
            self._hear_farewells()
            if self._mpi.Request.Testall(sends) and self._farewells.keys() == others:
                break
            time.sleep(1e-3)
