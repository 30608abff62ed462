"""Two-dimensional convolution and its transpose."""

from typing import Any, TypeAlias

from minichain import functions as F
from minichain.backend.arrays import Array, Shape, peek
from minichain.backend.windows import pair
from minichain.core.variable import Variable
from minichain.initializers import as_initializer
from minichain.link import Link
from minichain.links.linear import require_axes
from minichain.parameter import Parameter

Pair: TypeAlias = int | tuple[int, int]


class Convolution2D(Link):
    """Convolution of images of shape ``(batch, channels, height, width)``.

    ``W`` has the shape ``(out_channels, in_channels // groups, *ksize)``. Sizes and
    steps are one number, or a pair for height and width.

    Args:
        in_channels: The input's channels, or None. It can be left out, as in
            ``Convolution2D(16, 3)``.
        out_channels: The output's channels.
        ksize: The size of a filter.
        stride: The step between windows.
        pad: The zeros added on each side.
        nobias: Leave out ``b``.
        initialW: LeCunNormal by default.
        initial_bias: 0 by default.
        dilate: The step between a filter's taps.
        groups: Split the channels into this many separate convolutions.

    >>> L.Convolution2D(None, 16, ksize=3, pad=1)(np.ones((2, 1, 8, 8), np.float32)).shape
    (2, 16, 8, 8)
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Pair | None = None,
        stride: Pair = 1,
        pad: Pair = 0,
        nobias: bool = False,
        initialW: Any = None,
        initial_bias: Any = None,
        *,
        dilate: Pair = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        _set_up(self, in_channels, out_channels, ksize, stride, pad, dilate, groups)
        _add_params(self, nobias, initialW, initial_bias)

    @property
    def printable_specs(self) -> list[tuple[str, Any]]:
        values = {**vars(self), "nobias": self.b is None}
        names = "in_channels out_channels ksize stride pad nobias dilate groups"
        return [(name, values[name]) for name in names.split()]

    def _weight_shape(self, in_channels: int) -> Shape:
        return self.out_channels, _per_group(self, in_channels), *pair(self.ksize, "ksize")

    def _lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        return (self.out_channels, None, *pair(self.ksize, "ksize")) if name == "W" else None

    def forward(self, x: Variable | Array) -> Variable:
        _initialize_for(self, x)
        return F.convolution_2d(
            x, self.W, self.b, self.stride, self.pad, dilate=self.dilate, groups=self.groups
        )


class Deconvolution2D(Link):
    """Transposed convolution, which enlarges images.

    ``W`` has the shape ``(in_channels, out_channels // groups, *ksize)``. The arguments
    are those of :class:`Convolution2D`, and ``outsize``: the output's height and width,
    where several would convolve to the input's.

    >>> L.Deconvolution2D(3, 1, ksize=4, stride=2, pad=1)(np.ones((2, 3, 4, 4), np.float32)).shape
    (2, 1, 8, 8)
    """

    def __init__(
        self,
        in_channels: int | None,
        out_channels: Any,
        ksize: Pair | None = None,
        stride: Pair = 1,
        pad: Pair = 0,
        nobias: bool = False,
        outsize: tuple[int, int] | None = None,
        initialW: Any = None,
        initial_bias: Any = None,
        *,
        dilate: Pair = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        self.outsize = outsize
        _set_up(self, in_channels, out_channels, ksize, stride, pad, dilate, groups)
        _add_params(self, nobias, initialW, initial_bias)

    def _weight_shape(self, in_channels: int) -> Shape:
        _per_group(self, in_channels)
        return in_channels, self.out_channels // self.groups, *pair(self.ksize, "ksize")

    def _lazy_shape(self, name: str) -> tuple[int | None, ...] | None:
        return (None, *self._weight_shape(0)[1:]) if name == "W" else None

    def forward(self, x: Variable | Array) -> Variable:
        _initialize_for(self, x)
        geometry = self.stride, self.pad, self.outsize
        return F.deconvolution_2d(
            x, self.W, self.b, *geometry, dilate=self.dilate, groups=self.groups
        )


def _set_up(
    link: Link,
    in_channels: int | None,
    out_channels: Any,
    ksize: Pair | None,
    stride: Pair,
    pad: Pair,
    dilate: Pair,
    groups: int,
) -> None:
    if ksize is None:
        in_channels, out_channels, ksize = None, in_channels, out_channels
    if out_channels is None:
        raise ValueError(f"{type(link).__name__} needs out_channels and ksize")
    vars(link).update(in_channels=in_channels, out_channels=out_channels, groups=groups)
    vars(link).update(ksize=ksize, stride=pair(stride, "stride"))
    vars(link).update(pad=pair(pad, "pad", least=0), dilate=pair(dilate, "dilate"))
    _per_group(link, out_channels)


def _add_params(link: Any, nobias: bool, initialW: Any, initial_bias: Any) -> None:
    shape = None if link.in_channels is None else link._weight_shape(link.in_channels)
    with link.init_scope():
        link.W = Parameter(as_initializer(initialW), shape)
        link.b = None if nobias else Parameter(as_initializer(initial_bias, 0), link.out_channels)


def _initialize_for(link: Link, x: Variable | Array) -> None:
    if peek(link.W) is None:
        require_axes(link, x, 4)
        link.W.initialize(link._weight_shape(x.shape[1]))


def _per_group(link: Link, channels: int) -> int:
    if link.groups < 1 or channels % link.groups:
        raise ValueError(f"{channels} channels cannot be split into {link.groups} equal groups")
    return channels // link.groups
