"""OpenVINO's lowering rules, where the standard ones do not suit it. The faults are those of version 2026.5.

Many of its kernels turn NaN into a number. A relaxed node keeps the kernel and its fusions (see `Accuracy`), and any
other gets a guard, which OpenVINO runs in the same loop as the operator.
"""

from . import composites, elementwise, networks, quantization, reduction  # noqa: F401  (They fill the table.)
from .table import EXACT, OPENVINO, is_relaxed

__all__ = ["EXACT", "OPENVINO", "is_relaxed"]
