"""What each operator computes, in NumPy and in double precision, for the reference back end and constant folding."""

from . import elementwise, movement, networks, recurrent, reduction  # noqa: F401  (They fill the table of kernels.)
from .table import KERNELS, KernelCall

__all__ = ["KERNELS", "KernelCall"]
