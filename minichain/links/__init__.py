"""Ready-made layers, usually imported as ``L``. Each pairs a function with its Parameters.

An input size of None is read from the first input. An initial value, such as
``initialW``, is a number, an array or one of :mod:`minichain.initializers`.

Initial values are drawn on the CPU from ``np.random``, so a seed gives the same on every device.
"""

from minichain.links.attention import MultiHeadAttention
from minichain.links.classifier import Classifier
from minichain.links.convolution import Convolution2D, Deconvolution2D
from minichain.links.embed_id import EmbedID
from minichain.links.gru import GRU
from minichain.links.hierarchical_softmax import BinaryHierarchicalSoftmax
from minichain.links.linear import Linear
from minichain.links.lstm import LSTM
from minichain.links.n_step_lstm import NStepLSTM
from minichain.links.negative_sampling import NegativeSampling
from minichain.links.normalization import BatchNormalization, LayerNormalization
from minichain.links.prelu import PReLU

__all__ = [
    "GRU",
    "BinaryHierarchicalSoftmax",
    "NStepLSTM",
    "NegativeSampling",
    "LSTM",
    "BatchNormalization",
    "Classifier",
    "Convolution2D",
    "Deconvolution2D",
    "EmbedID",
    "LayerNormalization",
    "Linear",
    "MultiHeadAttention",
    "PReLU",
]
