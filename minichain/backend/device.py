"""Where arrays live, and how they move."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from minichain.backend.arrays import Array, get_array_module, is_array

_ANYWHERE = nullcontext()


@dataclass(frozen=True)
class Device:
    """The CPU (``id`` is -1) or one GPU. Get one from :func:`get_device`."""

    id: int = -1

    @property
    def name(self) -> str:
        """``"@numpy"`` or ``"@cupy:N"``."""
        return "@numpy" if self.id < 0 else f"@cupy:{self.id}"

    def __str__(self) -> str:
        return self.name

    @property
    def xp(self) -> Any:
        """The module that computes on this device."""
        return np if self.id < 0 else load_cupy(self.id)

    def send(self, array: Array) -> Array:
        """Return ``array`` on this device, copied only if it is elsewhere."""
        if array is None or get_device_from_array(array) == self:
            return array
        if hasattr(array, "array"):
            raise TypeError("send takes an array; move a Variable with its to_device method")
        if self.id < 0:
            return array.get()
        with using_device(self):
            return self.xp.array(array)

    def use(self) -> None:
        """Make this the GPU on which the thread computes. At the start, that is GPU 0."""
        if self.id >= 0:
            self.xp.cuda.Device(self.id).use()


def get_device(spec: Device | int | str) -> Device:
    """Return the device for -1 or ``"@numpy"``, or for N or ``"@cupy:N"``.

    A number may be given as text, as it comes from a command line.

    Raises:
        RuntimeError: The GPU cannot be used. The message says what is missing.

    >>> minichain.get_device(-1).name
    '@numpy'
    """
    device = spec if isinstance(spec, Device) else Device(_device_id(spec))
    if device.id >= 0:
        load_cupy(device.id)  # fail now, before anything has been moved
    return device


def get_device_from_array(array: Array) -> Device:
    """Return the device that holds ``array``."""
    return Device() if get_array_module(array) is np else Device(array.device.id)


@contextmanager
def using_device(spec: Device | int | str) -> Iterator[None]:
    """Compute on this device inside a ``with`` block; see :meth:`Device.use`."""
    device = get_device(spec)
    if device.id < 0:
        yield
    else:
        with device.xp.cuda.Device(device.id):
            yield


def beside(array: Array) -> AbstractContextManager[Any]:
    """Compute on an array's device inside a ``with`` block. CuPy would use the current GPU."""
    return _ANYWHERE if get_array_module(array) is np else array.device


def to_cpu(array: Array) -> Array:
    """Return a NumPy array: ``array`` itself, or a copy from its GPU.

    >>> minichain.backend.to_cpu(np.ones(2))
    array([1., 1.])
    """
    return Device().send(array)


def to_gpu(array: Array, device: Device | int | str | None = None) -> Array:
    """Return a CuPy array: on the first GPU, unless ``device`` names another."""
    return get_device(0 if device is None else device).send(array)


def send_if_array(value: Any, device: Device) -> Any:
    """Move an array of numbers to ``device``, and leave anything else as it is."""
    return device.send(value) if is_array(value) and value.dtype.kind in "fiub" else value


def require_current_gpu(label: str, arrays: Sequence[Array]) -> None:
    """Refuse arrays on another GPU than the thread's, where CuPy would put the results."""
    cupy = get_array_module(*arrays)
    if cupy is np:
        return
    ids = sorted({array.device.id for array in arrays if isinstance(array, cupy.ndarray)})
    if len(ids) > 1:
        raise RuntimeError(f"{label} got arrays on GPUs {ids}. Move them together with to_device.")
    if ids[0] != (current := cupy.cuda.runtime.getDevice()):
        raise RuntimeError(
            f"{label} got arrays on GPU {ids[0]}, but this thread computes on GPU {current}. "
            f"Call minichain.get_device({ids[0]}).use() first."
        )


def load_cupy(gpu: int = 0) -> Any:
    """Import CuPy and check that it sees this GPU, or say what to do."""
    try:
        import cupy
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        state = "is not installed" if missing else f"fails to import ({str(error).strip()})"
        raise RuntimeError(
            f"A GPU needs CuPy, which {state}. In a clone of minichain, run "
            '`pip install ".[cuda13]"`, or ".[cuda12]" if nvidia-smi shows CUDA 12. '
            "Device -1 is the CPU."
        ) from error
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(
            f"CuPy is installed, but finds no usable GPU ({error}). Check that nvidia-smi lists "
            "one, with a CUDA version no older than CuPy's. Device -1 is the CPU."
        ) from error
    if gpu >= count:
        raise RuntimeError(
            f"There is no GPU {gpu}: CuPy sees {count}, numbered from 0. "
            "Check CUDA_VISIBLE_DEVICES. Device -1 is the CPU."
        )
    return cupy


def _device_id(spec: Any) -> int:
    if isinstance(spec, int | np.integer) and not isinstance(spec, bool):
        return max(-1, int(spec))
    if isinstance(spec, str):
        if spec == "@numpy":
            return -1
        if re.fullmatch(r"-?\d+|@cupy:\d+", spec):
            return max(-1, int(spec.removeprefix("@cupy:")))
    elif type(spec).__module__.startswith("cupy.") and hasattr(spec, "id"):
        return int(spec.id)  # as in model.to_device(cupy_array.device)
    raise ValueError(
        f'a device is -1 or "@numpy" for the CPU, or N or "@cupy:N" for a GPU, not {spec!r}'
    )
