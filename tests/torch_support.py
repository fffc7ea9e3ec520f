"""PyTorch, and small modules, for the tests of the PyTorch front end."""

import numpy as np
from support import unavailable

try:
    import torch
    from torch.utils._pytree import tree_leaves
except ImportError:
    unavailable("PyTorch is not installed")


class Function(torch.nn.Module):
    """A function, as a module that owns some layers."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, *args):
        return self.function(*args)


class Apply(Function):
    """A function of one tensor, which is named `x`."""

    def forward(self, x):
        return self.function(x)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_agree(actual, expected):
    """Two nests have the same tensors, where WebNN's bool is uint8."""
    for index, (x, y) in enumerate(zip(tree_leaves(actual), tree_leaves(expected), strict=True)):
        wanted = y.detach().to(torch.uint8 if y.dtype == torch.bool else y.dtype).numpy()
        np.testing.assert_allclose(np.asarray(x), wanted, rtol=1e-4, atol=1e-5, strict=True, err_msg=f"{index=}")
