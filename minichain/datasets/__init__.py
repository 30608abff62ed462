"""Data sets: containers for your own arrays, and images and text to practise on.

A gzipped IDX file may unpack to 64 MB plus 100 times its size, and a CIFAR archive to 200 MB.
Files that you have unpacked yourself, and the Penn Treebank, have no limit. Only CIFAR's binary
version is read, because its Python version is a pickle, and loading one can run code.

With Debian's ``dataset-fashion-mnist``, set ``MINICHAIN_DATA=/usr/share/datasets``.
"""

from minichain.dataset import concat_examples
from minichain.datasets.cifar import get_cifar10, get_cifar100
from minichain.datasets.containers import (
    SubDataset,
    TransformDataset,
    TupleDataset,
    split_dataset,
    split_dataset_random,
)
from minichain.datasets.digits import get_digits
from minichain.datasets.mnist import get_fashion_mnist, get_mnist
from minichain.datasets.ptb import get_ptb_words, get_ptb_words_vocabulary

__all__ = [
    "get_cifar10",
    "get_cifar100",
    "get_ptb_words",
    "get_ptb_words_vocabulary",
    "SubDataset",
    "TransformDataset",
    "TupleDataset",
    "concat_examples",
    "get_digits",
    "get_fashion_mnist",
    "get_mnist",
    "split_dataset",
    "split_dataset_random",
]
