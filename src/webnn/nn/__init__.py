"""Modules for inference, with the names and layouts of PyTorch's, so that its weights load as they are."""

import sys as _sys

from ._activations import (
    ELU,
    GELU,
    Dropout,
    Dropout2d,
    Flatten,
    Hardsigmoid,
    Hardswish,
    Identity,
    LeakyReLU,
    LogSoftmax,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from ._attention import MultiheadAttention
from ._containers import ModuleDict, ModuleList, Sequential
from ._convolution import Conv1d, Conv2d, ConvTranspose1d, ConvTranspose2d
from ._module import Module
from ._normalization import BatchNorm1d, BatchNorm2d, GroupNorm, InstanceNorm1d, InstanceNorm2d
from ._parameter import Parameter
from ._pooling import AdaptiveAvgPool1d, AdaptiveAvgPool2d, AvgPool1d, AvgPool2d, MaxPool1d, MaxPool2d
from ._recurrent import GRU, LSTM
from ._resizing import PixelShuffle, PixelUnshuffle, Upsample
from ._transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from ._vectors import Embedding, LayerNorm, Linear, RMSNorm

__all__ = [
    "ELU", "GELU", "GRU", "LSTM", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AvgPool1d", "AvgPool2d", "BatchNorm1d",
    "BatchNorm2d", "Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d", "Dropout", "Dropout2d", "Embedding",
    "Flatten", "GroupNorm", "Hardsigmoid", "Hardswish", "Identity", "InstanceNorm1d", "InstanceNorm2d", "LayerNorm",
    "LeakyReLU", "Linear", "LogSoftmax", "MaxPool1d", "MaxPool2d", "Module", "ModuleDict", "ModuleList",
    "MultiheadAttention", "PReLU", "Parameter", "PixelShuffle", "PixelUnshuffle", "RMSNorm", "ReLU", "ReLU6",
    "Sequential", "SiLU", "Sigmoid", "Softmax", "Tanh", "Transformer", "TransformerDecoder", "TransformerDecoderLayer",
    "TransformerEncoder", "TransformerEncoderLayer", "Upsample",
]  # fmt: skip

# The pickles of earlier releases look for layers in these modules.
_sys.modules[f"{__name__}._images"] = _sys.modules[f"{__name__}._sequences"] = _sys.modules[__name__]
