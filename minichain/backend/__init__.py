"""Arrays only: NumPy or CuPy, devices and random state. Nothing here knows of graphs.

``import minichain`` never imports CuPy.
"""

from minichain.backend.arrays import get_array_module
from minichain.backend.device import (
    Device,
    get_device,
    get_device_from_array,
    to_cpu,
    to_gpu,
    using_device,
)

__all__ = [
    "Device",
    "get_array_module",
    "get_device",
    "get_device_from_array",
    "to_cpu",
    "to_gpu",
    "using_device",
]
