"""The calibration data: reading what the user gives as batches, and keeping them for several passes."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from .._errors import OperationError, ValidationError, brief, listed
from .._formats.spilling import scratch_folder
from .._graph.data_types import FLOATS, Array, unpack
from .._graph.nodes import Graph, without_unused_inputs
from .._graph.signature import Signature, evaluate_shape
from .._graph.sizes import Dimension, bounds
from .._passes.specialization import dynamic_dimensions
from .._runtime import host_data
from .._runtime.executable import check_names
from .._tracing.nests import is_tensor

Batch: TypeAlias = dict[str, Array]

_BATCH_ELEMENTS = 1 << 26  # A dynamic batch is made so large that all the graph's tensors have about this many.
_IN_MEMORY = 16 << 20  # Bytes. More data than this goes to a file.


class Spool:
    """Batches in a temporary file, so that a generator can be read again, and memory does not grow with its length."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._index: list[tuple[int, tuple[str, ...]]] = []

    def append(self, batch: Batch) -> None:
        try:
            self._index.append((self._file.seek(0, os.SEEK_END), tuple(batch)))
            for array in batch.values():
                np.save(self._file, array, allow_pickle=False)
        except OSError as error:
            reason = f"{error.strerror or error}; set WEBNN_SCRATCH to a folder with room for it"
            raise OperationError(f"quantize: the calibration data cannot be kept in a file: {reason}") from error

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, number: int) -> Batch:
        position, names = self._index[number]
        self._file.seek(position)
        return {name: np.load(self._file) for name in names}

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))


@contextlib.contextmanager
def spooled(batches: Iterable[Batch]) -> Iterator[Spool]:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=scratch_folder() or None) as file:
        stream: Any = file
        spool = Spool(stream)
        for batch in batches:
            spool.append(batch)
        if not len(spool):
            raise ValidationError("quantize: calibration holds no batch. A generator is empty once it has been read")
        yield spool


def is_stacked(calibration: object) -> bool:
    """Whether it is all the samples in one array for each input, rather than an iterable of batches."""
    if isinstance(calibration, str | bytes | os.PathLike):
        raise ValidationError(
            f"quantize: calibration takes data, not {brief(calibration)}; read a file with numpy.load"
        )
    if isinstance(calibration, Mapping) or is_tensor(calibration):
        return True
    if not isinstance(calibration, Iterable) and not hasattr(calibration, "__getitem__"):
        raise ValidationError(f"quantize: calibration must be an iterable of batches, not {brief(calibration)}")
    return False


def read_batches(graph: Graph, calibration: Any) -> Iterator[Batch]:
    """Check each batch, and convert it to the types of the inputs. One that no output needs may be left out."""
    used = without_unused_inputs(graph)
    signature = Signature(used)
    if is_stacked(calibration):
        calibration = _from_stacked(calibration, graph.inputs, used)
    for number, item in enumerate(calibration):
        what, inputs = f"quantize: calibration batch {number}", used.inputs
        named = _named(what, item, graph.inputs, inputs)
        data = {
            name: host_data.read(f"{what}: input {name!r}", x, inputs[name].shape, inputs[name].data_type)
            for name, x in named.items()
        }
        try:
            signature.bind(x.shape for x in data.values())
        except ValidationError as error:
            raise ValidationError(f"{what}: {error}") from None
        batch = {name: unpack(x.stored(copy=False), x.shape, x.data_type) for name, x in data.items()}
        for name, array in batch.items():
            if used.inputs[name].data_type in FLOATS and np.isnan(array).any():
                raise ValidationError(f"{what}: input {name!r} holds a NaN")
        yield batch


def _from_stacked(source: Any, declared: Collection[str], used: Graph) -> Iterator[Batch]:
    parts, what = [source], "quantize: calibration"
    # These are the names that `numpy.savez` gives to arrays with none. They are the inputs, or pieces of the only one.
    if isinstance(source, Mapping) and source and [*source] == [f"arr_{i}" for i in range(len(source))] != [*declared]:
        parts = [*source.values()] if len(declared) == 1 else [tuple(source.values())]
    for part in parts:
        named, inputs = _named(what, part, declared, used.inputs), used.inputs
        arrays = {name: host_data.as_array(f"{what}: {name!r}", x, inputs[name].data_type) for name, x in named.items()}
        yield from _unstacked(used, arrays)


def _named(what: str, item: Any, declared: Collection[str], used: Collection[str]) -> dict[str, object]:
    """A feed by name, from a mapping, from a tuple in the order of the inputs, or from the array of the only input."""
    if not isinstance(item, Mapping):
        is_sequence = isinstance(item, tuple) or (isinstance(item, list) and any(map(is_tensor, item)))
        items = item if is_sequence else [item]
        if len(items) not in (len(used), len(declared)):
            given = f"it has {len(items)} arrays" if is_sequence else f"it is {brief(item)}"
            raise ValidationError(f"{what}: {given}, but the inputs are {listed(used)}; give a dict of them by name")
        item = dict(zip(used if len(items) == len(used) else declared, items, strict=True))
    given_names = dict.fromkeys(name for name in item if name in used or name not in declared)
    check_names(what, "input", given_names, dict.fromkeys(used))
    return {name: item[name] for name in used}


def _unstacked(graph: Graph, arrays: Batch) -> Iterator[Batch]:
    """Cut samples into batches. They lie along an extra first axis, or else along the inputs' own first axis."""
    extra = [name for name, x in arrays.items() if x.ndim == len(graph.inputs[name].shape) + 1]
    firsts = {name: x.shape[0] for name, x in graph.inputs.items() if x.shape and arrays[name].ndim == len(x.shape)}
    stacked = extra or [name for name, size in firsts.items() if isinstance(size, int) and len(arrays[name]) != size]
    size = None if extra or not stacked else bounds(firsts[stacked[0]])[1]
    if not stacked and isinstance(batch := next((x for x in firsts.values() if not isinstance(x, int)), 0), Dimension):
        stacked = [name for name, first in firsts.items() if first == batch]
        size = _batch_size(graph, arrays, batch)
    if not stacked:
        yield arrays
        return
    counts = {name: len(arrays[name]) for name in stacked}
    if len(set(counts.values())) > 1:
        shown = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise ValidationError(f"quantize: calibration: the inputs differ in their numbers of samples: {shown}")
    if not (count := counts[stacked[0]]):
        raise ValidationError(f"quantize: calibration: input {stacked[0]!r} holds no sample")
    least = 1 if extra else int(bounds(firsts[stacked[0]])[0])
    for start in range(0, count, step := int(size or 1)):
        # A last batch that is too short for the graph is filled up with the first samples.
        rows = start if extra else np.arange(start, max(min(start + step, count), start + least)) % count
        yield {name: array[rows] if name in stacked else array for name, array in arrays.items()}


def _batch_size(graph: Graph, arrays: Batch, batch: Dimension) -> int:
    """How many samples to take at a time."""
    pairs = (zip(x.shape, arrays[name].shape, strict=False) for name, x in graph.inputs.items())
    sizes = {size.name: actual for axes in pairs for size, actual in axes if isinstance(size, Dimension)}
    (low, high), count = bounds(batch), sizes[batch.name]
    if any(batch in x.shape[1:] for x in graph.inputs.values()) or not sizes.keys() >= dynamic_dimensions(graph).keys():
        return int(count)  # It is not an axis of samples, or the shapes are wrong, which the caller will report.
    elements = sum(math.prod(evaluate_shape(x.shape, sizes)) for node in graph.nodes for x in node.outputs)
    return int(min(max(count * _BATCH_ELEMENTS // max(elements, 1), low, 1), high))
