"""The inputs of a run: read from NumPy's files, or generated at random."""

from __future__ import annotations

import io
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._errors import listed, suggestion
from .._export.dimensions import Dims
from .._graph.data_types import Array, integer_range, parse_data_type
from .._graph.signature import evaluate_shape
from .._graph.sizes import MAX_DIMENSION
from .._passes.sizing import Partition
from .output import UserError, assignments
from .ports import Port
from .sizing import choose_sizes

_SEED = 0
_VOCABULARY = 100  # Random token ids stay below this, which is smaller than any real vocabulary.


@dataclass(frozen=True)
class Feeds:
    arrays: dict[str, Array]
    files: list[Path]  # Empty if the arrays are random.
    sizes: dict[str, int]  # The sizes that were chosen for the dimensions of random arrays.

    def as_json(self) -> dict[str, object]:
        inputs = {name: {"data_type": x.dtype.name, "shape": list(x.shape)} for name, x in self.arrays.items()}
        return {"random_inputs": not self.files, "dims": self.sizes, "inputs": inputs}

    def __str__(self) -> str:
        if self.files:
            return ", ".join(map(str, self.files))
        return "random" + (f", with {assignments(self.sizes)}" if self.sizes else "")


def read_feeds(inputs: Mapping[str, Port], sources: Sequence[str]) -> Feeds:
    """Every input must be given: if a forgotten input got random values, a wrong result would look right."""
    arrays: dict[str, Array] = {}
    files = []
    for source in sources:
        name, path = _name_and_path(source, inputs)
        files.append(path)
        for key, array in _named(name, path, inputs).items():
            if key not in inputs:
                raise UserError(f"{source}: there is no input {key!r}{suggestion(key, inputs)}, only {listed(inputs)}")
            if key in arrays:
                raise UserError(f"the input {key!r} is given twice")
            arrays[key] = array
    if missing := [name for name in inputs if name not in arrays]:
        raise UserError(f"no --input gives {listed(missing)}; give every input, or none to get random ones")
    return Feeds({name: arrays[name] for name in inputs}, files, {})


def _name_and_path(source: str, inputs: Mapping[str, Port]) -> tuple[str | None, Path]:
    """Split `NAME=FILE`, where both parts may contain `=`. Shells do not expand a `~` after `=`, so we do."""
    name = max((name for name in inputs if source.startswith(f"{name}=")), key=len, default=None)
    if name is None and ("=" not in source or os.path.exists(source)):
        return None, Path(source)
    name = name or source.partition("=")[0]
    return name, Path(os.path.expanduser(source[len(name) + 1 :]))


def _named(name: str | None, path: Path, inputs: Mapping[str, Port]) -> dict[str, Array]:
    found = read_arrays(path)
    if isinstance(found, dict):
        if name is not None:
            raise UserError(f"{path} is a .npz file, which has names of its own; give it without {name}=")
        if list(found) != ["arr_0"] or "arr_0" in inputs:  # That is `savez`'s key for an array with no name.
            return found
        found = found["arr_0"]
    if name is None and len(inputs) != 1 and path.stem not in inputs:
        raise UserError(f"say which input {path} is, as --input NAME={path}; the inputs are {listed(inputs)}")
    return {name if name is not None else next(iter(inputs)) if len(inputs) == 1 else path.stem: found}


def read_arrays(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as stream:
            if not stream.peek().startswith((b"\x93NUMPY", b"PK")):
                raise UserError(f"{path} is not a .npy or .npz file; numpy.save and numpy.savez write those")
            return _parse(path, stream if stream.seekable() else io.BytesIO(stream.read()))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror or error}") from error


def _parse(path: Path, stream: BinaryIO) -> Array | dict[str, Array]:
    try:
        loaded: Any = np.load(stream, allow_pickle=False)
        found = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except Exception as error:  # NumPy lets through whatever its parser, zipfile or a decompressor raises.
        if "allow_pickle" in str(error):
            raise UserError(f"{path} holds pickled objects, which could run code; save plain arrays") from error
        raise UserError(f"{path} is truncated or damaged: {error}") from error
    if isinstance(found, dict) and (others := [key for key, x in found.items() if not isinstance(x, np.ndarray)]):
        raise UserError(f"{path} is a zip archive, but not a .npz file: {others[0]!r} in it is no array")
    return found


def random_feeds(inputs: Mapping[str, Port], dims: Dims, partitions: Sequence[Partition] = ()) -> Feeds:
    """Random inputs from a fixed seed, so that every run gets the same values."""
    sizes = choose_sizes(inputs, partitions, dims)
    generator, arrays = np.random.default_rng(_SEED), {}
    for name, port in inputs.items():
        if port.dtype is None or port.shape is None or port.data_type == "string":
            kind = port.data_type if port.dtype is None or port.data_type == "string" else "tensor of unknown rank"
            raise UserError(f"no random value can be made for the input {name!r}, which is a {kind}")
        shape = evaluate_shape(port.shape, dict(sizes))
        if min(shape, default=0) < 0 or math.prod(shape) > MAX_DIMENSION:
            raise UserError(f"the input {name!r} cannot have the shape {list(shape)}; choose other sizes with --dim")
        arrays[name] = np.array(_values(generator, name.lower(), port.data_type, shape), port.dtype, order="C")
    return Feeds(arrays, [], sizes)


def _values(generator: np.random.Generator, name: str, data_type: str, shape: tuple[int, ...]) -> Array:
    """Plausible values for an input. A random mask or flag would take the model down an unrealistic path."""
    if "mask" in name:
        return np.ones(shape)
    if "float" in data_type or "complex" in data_type:
        return generator.standard_normal(shape, np.float32)
    if data_type == "bool" or re.search("type_id|segment|use_cache", name):
        return np.zeros(shape)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape)
    if data_type in ("int8", "uint8", "int4", "uint4"):
        return generator.integers(*integer_range(parse_data_type(data_type)), shape, endpoint=True)
    return generator.integers(0, _VOCABULARY if re.search("ids|token", name) else 2, shape)
