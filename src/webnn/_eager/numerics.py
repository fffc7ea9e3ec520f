"""Finding the operator that first makes a NaN or an infinity."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from .._cpython import users_line
from .._errors import OperationError
from .._graph.data_types import FLOATS, Array
from .._operators.definition import Operator
from .._runtime.host_data import HostData
from .._runtime.tensor import MLTensor, contents

checking: contextvars.ContextVar[bool] = contextvars.ContextVar("webnn.check_numerics", default=False)


@contextlib.contextmanager
def check_numerics() -> Iterator[None]:
    """Run eagerly, and raise `OperationError` at the first operator that makes a NaN or an infinity."""
    token = checking.set(True)
    try:
        yield
    finally:
        checking.reset(token)


def check_numbers(what: str, op: Operator, operands: Sequence[Any], results: Sequence[MLTensor]) -> None:
    """Values that were not finite before, such as the -inf of a mask, may pass through."""

    def numbers(x: Any) -> Array:
        if isinstance(x, HostData):
            as_written = isinstance(x.source, np.ndarray)
            return np.asarray(x.source, float).reshape(x.shape) if as_written else x.stored(copy=False)
        return contents(what, x) if isinstance(x, MLTensor) else np.asarray(x)

    for result in (numbers(x) for x in results if x.data_type in FLOATS):
        for name, test in (("a NaN", np.isnan), ("an infinity", np.isinf)):
            new = test(result)
            for old in (test(numbers(x)) for x in operands if x.data_type in FLOATS) if new.any() else ():
                new = new & ~(old if op.elementwise else old.any())
            if new.any():
                raise OperationError(f"{what} made {name}, at {users_line()}")
