"""Modules for inference, with the names and layouts of PyTorch's, so that its weights load as they are."""

from ._activations import GELU, Flatten, Hardswish, Identity, LeakyReLU, ReLU, ReLU6, Sigmoid, SiLU, Softmax, Tanh
from ._images import AdaptiveAvgPool2d, AvgPool2d, BatchNorm2d, Conv2d, ConvTranspose2d, MaxPool2d
from ._module import Module, Sequential
from ._parameter import Parameter
from ._sequences import GRU, LSTM, MultiheadAttention
from ._vectors import Embedding, LayerNorm, Linear, RMSNorm

__all__ = [
    "GELU", "GRU", "LSTM", "AdaptiveAvgPool2d", "AvgPool2d", "BatchNorm2d", "Conv2d", "ConvTranspose2d", "Embedding",
    "Flatten", "Hardswish", "Identity", "LayerNorm", "LeakyReLU", "Linear", "MaxPool2d", "Module", "MultiheadAttention",
    "Parameter", "RMSNorm", "ReLU", "ReLU6", "Sequential", "SiLU", "Sigmoid", "Softmax", "Tanh",
]  # fmt: skip
