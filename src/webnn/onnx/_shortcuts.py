"""The fast path of a session that is one graph: a run like an earlier one skips the checks that the earlier one passed.

For a small model those checks take longer than the engine does.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import helper

from .._graph.data_types import Array
from .._runtime.executable import Executable
from ._tensor import BOOL, Tensor

Shortcut: TypeAlias = Callable[[Any], list[Array]]  # From the feeds to the results.


def shortcut_key(names: Any, feeds: Any) -> Hashable:
    """All that the checks depend on, or None unless the feeds are plain arrays and the names plain strings."""
    if type(feeds) is not dict or not (names is None or type(names) is list or type(names) is tuple):
        return None
    key: list[object] = []
    for name in names or ():
        if type(name) is not str:
            return None
        key.append(name)
    for name, array in feeds.items():
        if type(array) is not np.ndarray:
            return None
        key.append((name, array.dtype, array.shape))
    return tuple(key)


def shortcut_for(
    executable: Executable, feeds: Mapping[str, tuple[Tensor, Array]], results: Sequence[Tensor]
) -> Shortcut | None:
    """The shortcut for a run that succeeded, unless it converted a feed, or a result is not an output of its own."""
    names: dict[Hashable, str] = {tensor.key: name for name, (tensor, _) in feeds.items()}
    positions: dict[Hashable, int] = {value: at for at, value in enumerate(executable.outputs.values())}
    if not (
        all(_is_ready(*pair) for pair in feeds.values())
        and names.keys() >= set(executable.inputs.values())
        and len(positions.keys() & {tensor.key for tensor in results}) == len(results)
    ):
        return None
    sources = [(name := names[value], feeds[name][0].element == BOOL) for value in executable.inputs.values()]
    targets = [(positions[tensor.key], tensor.element == BOOL) for tensor in results]
    plan = executable.plan("run", tuple(feeds[name][1].shape for name, _ in sources))

    def run(given: Any) -> list[Array]:
        arrays = [given[name].view(np.uint8) if is_boolean else given[name] for name, is_boolean in sources]
        made = executable.compute("run", arrays, plan)
        return [made[at].view(np.bool_) if is_boolean else made[at] for at, is_boolean in targets]

    return run


def _is_ready(tensor: Tensor, array: Array) -> bool:
    """Whether the array is in the form that the graph takes. One of a 4-bit type has yet to be packed."""
    is_plain = tensor.ranked and array.ndim == tensor.rank and array.dtype.kind in "biuf"
    return is_plain and array.dtype == helper.tensor_dtype_to_np_dtype(tensor.element)
