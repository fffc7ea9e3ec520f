"""The graphs that the browser's fuzzer draws, each from a seed."""

import numpy as np
from patterns import PATTERNS, pattern
from quantized_graphs import quantized_dag
from random_graphs import dag
from sampling import Draw
from support import as_relaxed

KINDS = "ordinary", "extreme", "quantized", "neighbours", "dynamic"
# Browsers fuse these, or move them past one another.
_NEIGHBOURS = (
    "add average_pool2d cast clamp clamp concat conv2d conv2d conv_transpose2d div expand gemm matmul max max_pool2d "
    "min mul pad reduce_mean reduce_sum relu relu resample2d reshape slice sqrt sub transpose transpose"
).split()
_MAGNITUDES = {"float32": [30, 100, 1e4, 1e9, 1e30, 1e-4, 1e-20], "float16": [5, 30, 1000, 1e-2]}


class _Draw(Draw):
    """It prefers the types that browsers have. `extreme` makes some floats very large or small."""

    def __init__(self, seed, *, extreme, **options):
        super().__init__(seed, **options)
        self.extreme = extreme

    def data_type(self, op, operand):
        types = [super(_Draw, self).data_type(op, operand) for _ in range(self.choice([1, 3, 6]))]
        return next((name for name in ("float32", "int32") if name in types), types[0])

    def array(self, shape, data_type, *, positive=False):
        values = super().array(shape, data_type, positive=positive)
        if self.extreme and values.dtype.name in _MAGNITUDES and self.flip():
            return np.array(values.astype(float) * self.choice(_MAGNITUDES[values.dtype.name]), values.dtype)
        return values


def draw_case(reference, kind, seed):
    """None if the sizes that were drawn are refused."""
    choices, dynamic = Draw(f"{kind} {seed}"), kind == "dynamic"
    if dynamic:
        kind = choices.choice(KINDS[:-1])
    d = _Draw(
        choices.getrandbits(64),
        extreme=kind == "extreme" and choices.flip(),
        special=choices.random() < {"extreme": 0.8, "neighbours": 0.2, "quantized": 0.15}.get(kind, 0),
        empty=dynamic and choices.random() < 0.25,
    )
    if kind == "quantized":
        case = quantized_dag(d, reference, choices.choice([1, 1, 2, 3]), dynamic=dynamic)
    elif kind == "neighbours" and choices.random() < 0.3:
        case = pattern(d, reference, choices.choice(PATTERNS), choices.randint(0, 2))
    elif kind == "neighbours":
        case = dag(d, reference, choices.randint(2, 6), dynamic=dynamic, ops=_NEIGHBOURS)
    else:
        case = dag(d, reference, choices.choice([1, 2, 3, 5, 8]), dynamic=dynamic)
    return relaxed(case) if case and choices.random() < (0.5 if kind == "quantized" else 0.1) else case


def relaxed(case):
    """The graph as if it had been imported."""
    return case._replace(graph=as_relaxed(case.graph))
