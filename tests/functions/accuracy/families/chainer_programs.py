"""Resampling, local response normalization and the distributions."""

import minichain.functions as F
from tests.functions.accuracy.formula import NOTHING_WIDER, Formula, image, rows

DATA_MOVEMENT = ["binary_accuracy", "transpose_sequence"]


def formulas():
    yield Formula(
        "average", lambda *xs: F.average(rows(*xs), 1), lambda a, b: (a + b) / 2, homogeneous=True
    )
    yield Formula(
        "resize_images",
        lambda *xs: F.resize_images(image(*xs), (1, 5))[:, 0, 0, 1],
        lambda a, b: (3 * a + b) / 4,
        homogeneous=True,
    )
    yield Formula(
        "resize_images on a pixel",
        lambda *xs: F.resize_images(image(*xs), (1, 5))[:, 0, 0, 0],
        lambda a, b: a,
        homogeneous=True,
    )
    yield Formula(
        "unpooling_2d",
        lambda *xs: F.unpooling_2d(image(*xs), (1, 2), 1)[:, 0, 0, 1],
        lambda a, b: a + b,
        homogeneous=True,
    )
    yield Formula(
        "local_response_normalization",
        lambda *xs: F.local_response_normalization(rows(*xs), 3, 2, 0.25)[:, 0],
        lambda a, b: a / (2 + (a * a + b * b) / 4) ** 0.75,
        limits=False,
        homogeneous=True,
        # The steps are powers of the sum, and a divided by them.
        exceptions={
            NOTHING_WIDER: lambda n, a, b: (a * a + b * b) ** (n + 1) / min(abs(a) or 1, 1)
        },
    )
