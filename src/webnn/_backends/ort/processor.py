"""What the engine's kernels depend on in the processor."""

from __future__ import annotations

from typing import Any

import numpy as np


def features() -> list[str]:
    found: Any = np._core._multiarray_umath  # type: ignore[attr-defined]
    return sorted(name for name, present in found.__cpu_features__.items() if present)


def channel_block() -> int:
    """The channels in a block of the engine's layout for convolutions, which it has on x86."""
    present = features()
    return 16 if "AVX512F" in present else 8 if "AVX2" in present else 0
