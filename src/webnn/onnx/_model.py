"""Opening a model: from a file, bytes or a hub, with its external data.

A model's files are mapped only while they are read. Every array that a `Model` gives out is a private copy, because the
files may be overwritten, truncated or deleted while a session or a graph still needs the weights.
"""

from __future__ import annotations

import copy
import functools
import math
import mmap
import os
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from .._errors import NotSupportedError, UnknownError, ValidationError, brief, looks_like
from .._formats.spilling import spilled
from .._graph.data_types import Array, unpack
from ._hub import HUB_PREFIX, blob_folders, download, download_beside, pinned
from ._parsing import parse_model
from ._protos import ENGINE_OPSETS, constant_nodes, custom_domains, nested_graphs, opsets_of
from ._validation import validate

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto
# Given a model and its path, the values that take the place of some of its initializers, by name.
Supplier: TypeAlias = Callable[[onnx.ModelProto, Path | None], Mapping[str, Array]]

_COMMON_TYPES: dict[int, str] = {TensorProto.FLOAT: "<f4", TensorProto.INT64: "<i8"}
_SUB_BYTE_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
_ELEMENT_BITS = {
    element: _SUB_BYTE_BITS.get(TensorProto.DataType.Name(element))
    or 8 * helper.tensor_dtype_to_np_dtype(element).itemsize
    for element in helper.get_all_tensor_dtypes()
}
_EMBEDDED = "webnn.initializer"  # The key in `external_data` of a weight that came from the model's own file.
_HELD = "webnn.array"  # The same, for a weight that came as an array.
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    name: str  # For messages.
    path: Path | None = None
    address: str | None = None  # The model's address on the hub, with the commit as its revision.
    external_files: dict[str, Path] = field(default_factory=dict)  # The files that have been read, by location.
    # The bytes of the main graph's large initializers, which are all marked as external, by `_weight_key`.
    weights: dict[tuple[object, ...], Array] = field(default_factory=dict)
    custom_operators: Any = None  # The `SessionOptions` that have the libraries for its nodes of other domains.

    @property
    def opsets(self) -> dict[str, int]:
        """The version of each domain that its nodes may be of."""
        implied = ENGINE_OPSETS | {"": min(ENGINE_OPSETS[""], onnx.defs.onnx_opset_version())}
        if self.custom_operators is not None:
            implied |= dict.fromkeys(custom_domains(self.proto), 1)
        return implied | opsets_of(self.proto)

    def array(self, tensor: TensorProto) -> Array:
        """The values of a tensor."""
        what, shape = f"{self.name}: the tensor {tensor.name!r}", tuple(tensor.dims[:])
        try:
            if min(shape, default=0) < 0:  # `reshape` would take it as a size to infer.
                raise ValueError("a size is negative")
            if tensor.data_location != TensorProto.EXTERNAL:
                if tensor.data_type in _COMMON_TYPES and tensor.HasField("raw_data"):  # This is several times quicker.
                    return np.frombuffer(tensor.raw_data, _COMMON_TYPES[tensor.data_type]).reshape(shape)
                if tensor.data_type in _COMMON_TYPES:
                    listed = tensor.float_data if tensor.data_type == TensorProto.FLOAT else tensor.int64_data
                    return np.array(listed[:], _COMMON_TYPES[tensor.data_type]).reshape(shape)
                return numpy_helper.to_array(tensor)
            data = self._external_bytes(tensor)
            if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4):
                return unpack(data, shape, "int4" if tensor.data_type == TensorProto.INT4 else "uint4")
            return data.view(helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(shape)
        except ValidationError:
            raise
        except (ValueError, TypeError, KeyError) as error:
            raise ValidationError(f"{what}, of shape {list(shape)}, is damaged: {error}") from None

    def embed(self, tensor: TensorProto) -> None:
        """Move a tensor's external data into it."""
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = self._external_bytes(tensor).tobytes()
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]

    def _hold(self, tensor: TensorProto, array: Array) -> None:
        """Make an initializer stand for an array of our own. Its bytes stay outside the protobuf, if they can."""
        name, element = tensor.name, helper.np_dtype_to_tensor_dtype(array.dtype)
        if array.dtype == object or _ELEMENT_BITS[element] < 8:
            tensor.CopyFrom(numpy_helper.from_array(array, name))
            return
        tensor.CopyFrom(TensorProto(name=name, data_type=element, dims=array.shape, data_location=TensorProto.EXTERNAL))
        tensor.external_data.add(key=_HELD, value=name)
        self.weights[_weight_key(tensor)] = array.reshape(-1).view(np.uint8)

    def _replace_constants(self, supplied: Mapping[str, Array]) -> None:
        for graph in nested_graphs(self.proto.graph):
            for tensor in graph.initializer:
                if tensor.name in supplied:
                    self._hold(tensor, supplied[tensor.name])
            for node in constant_nodes(graph):
                if (name := node.output[0]) in supplied:
                    node.attribute[0].CopyFrom(helper.make_attribute("value", numpy_helper.from_array(supplied[name])))

    def _copy_weights(self, embedded: Mapping[int, memoryview], supplied: Container[str]) -> None:
        """Fill `weights` with one copy each, straight from the files. `embedded` is what `parse_model` left out."""
        views, contents = {}, functools.cache(_contents)  # Each mapping takes a file descriptor.
        for index, tensor in enumerate(self.proto.graph.initializer):
            if tensor.name in supplied:
                continue
            if tensor.data_location == TensorProto.EXTERNAL:
                views[_weight_key(tensor)] = self._mapped_bytes(tensor, contents)
            elif index in embedded:
                tensor.data_location = TensorProto.EXTERNAL
                del tensor.external_data[:]
                tensor.external_data.add(key=_EMBEDDED, value=str(index))
                views[_weight_key(tensor)] = np.frombuffer(embedded[index], np.uint8)
        try:
            copies = spilled(list(views.values())) or [view.copy() for view in views.values()]
        except MemoryError:
            raise UnknownError(f"{self.name}: out of memory while reading its weights") from None
        self.weights.update(zip(views, copies, strict=True))

    def _external_bytes(self, tensor: TensorProto) -> Array:
        key = _weight_key(tensor)
        return self.weights[key] if key in self.weights else self._mapped_bytes(tensor, _contents).copy()

    def _mapped_bytes(self, tensor: TensorProto, contents: Callable[[Path], memoryview]) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        what = f"{self.name}: the external data of {tensor.name!r}, {location!r},"
        if location not in self.external_files:
            self.external_files[location] = self._external_file(what, location)
        file = self.external_files[location]
        try:
            data = contents(file)
            size, offset = len(data), int(entries.get("offset") or 0)
            length = int(entries.get("length") or size - offset)
            _refuse_lfs_pointer(what, bytes(data[:64]))
            if not 0 <= offset <= offset + length <= size:
                raise ValidationError(
                    f"{what} is truncated: it has {size} bytes, and needs {length} at offset {offset}"
                )
            # `length` is optional, and the rest of the file may hold other tensors.
            return np.frombuffer(data[offset : offset + min(length, _byte_size(tensor))], np.uint8)
        except FileNotFoundError:
            advice = f". Download it too, or open the model by its {HUB_PREFIX} address" if blob_folders(file) else ""
            raise ValidationError(f"{what} is missing; it belongs at {file}{advice}") from None
        except (OSError, ValueError) as error:
            raise ValidationError(f"{what} cannot be read: {error}") from None

    def _external_file(self, what: str, location: str) -> Path:
        if self.path is None:
            raise ValidationError(f"{what} cannot be found, since the model is not a file; pass its path instead")
        if not location or not isinstance(location, str) or "\0" in location:  # Invalid UTF-8 is bytes.
            raise ValidationError(f"{what} is not a file name")
        folder = _resolved(self.path.parent)
        file = Path(os.path.normpath(folder / location))
        if PureWindowsPath(location).anchor or not file.is_relative_to(folder):
            raise ValidationError(f"{what} points outside the model's folder")
        if self.address and not os.path.exists(file):
            download_beside(self.address, file.relative_to(folder))
        # The model may itself be a link, and then its data may be a link to the same place.
        model, target = _resolved(self.path), _resolved(file)
        allowed = folder, model.parent, *blob_folders(folder / self.path.name), *blob_folders(model)
        if not any(map(target.is_relative_to, allowed)):
            raise ValidationError(f"{what} points outside the model's folder: it is a link to {target}")
        return file


def open_model(source: ModelSource | Model, supplier: Supplier | None = None) -> Model:
    if isinstance(source, Model):
        return source
    path = address = None
    embedded: dict[int, memoryview] = {}
    if isinstance(source, onnx.ModelProto):
        name, proto = "the model", source
    elif isinstance(source, bytes | bytearray | memoryview):
        name = "the model's bytes"
        proto, embedded = _parse(name, memoryview(bytes(source)))
    elif isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        if name.startswith(HUB_PREFIX):
            path = download(name)
            address = pinned(name, path)
        else:
            path = Path(name)
        try:
            proto, embedded = _parse(name, _contents(path))
        except (OSError, ValueError) as error:
            raise ValidationError(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    else:
        raise ValidationError(
            f"model must be a path, bytes, a ModelProto or an {HUB_PREFIX} address, not {brief(source)}"
        )
    if not proto.graph.output or not proto.opset_import:
        missing = "opset" if proto.graph.output else "graph with outputs"
        raise ValidationError(f"{name} is not a whole ONNX model: it has no {missing}. It may be truncated")
    if (opset := opsets_of(proto).get("", 0)) > onnx.defs.onnx_opset_version():
        raise NotSupportedError(f"{name} uses opset {opset}, which onnx {onnx.__version__} does not know; upgrade onnx")
    validate(name, proto)
    if (supplied := supplier(proto, path) if supplier else {}) and proto is source:
        proto = copy.deepcopy(proto)  # It is the caller's.
    model = Model(proto, name, path, address)
    if supplied:
        model._replace_constants(supplied)
    model._copy_weights(embedded, supplied)
    if proto.functions:
        try:
            return replace(model, proto=onnx.inliner.inline_local_functions(proto, convert_version=True))
        except Exception as error:
            raise ValidationError(f"{name}: its local functions cannot be inlined: {error}") from None
    return model


def model_with_weights(name: str, proto: onnx.ModelProto, weights: Mapping[str, Array]) -> Model:
    """A model that was made in this process, with one copy of each of these arrays as its initializers."""
    model, arrays = Model(proto, name), list(weights.values())
    copies = spilled(arrays) or [array.copy() for array in arrays]
    for key, array in zip(weights, copies, strict=True):
        model._hold(proto.graph.initializer.add(name=key), array)
    return model


def stored_length(count: int, element: int) -> int:
    """The bytes that ONNX packs `count` elements into. An unknown type, which an unused tensor may have, takes none."""
    return (count * _ELEMENT_BITS.get(element, 0) + 7) // 8


def _byte_size(tensor: TensorProto) -> int:
    """The bytes that a tensor's shape and type call for. A negative size counts as 0."""
    return stored_length(math.prod(max(size, 0) for size in tensor.dims[:]), tensor.data_type)


def _weight_key(tensor: TensorProto) -> tuple[object, ...]:
    return _byte_size(tensor), *(text for entry in tensor.external_data for text in (entry.key, entry.value))


def _resolved(path: Path) -> Path:
    """Before Python 3.13, `Path.resolve` raises RuntimeError for a loop of links."""
    return Path(os.path.realpath(path))


def _contents(path: Path) -> memoryview:
    with path.open("rb") as stream:
        try:
            return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        except (ValueError, OSError):  # The file is empty, or is a pipe.
            return memoryview(stream.read())


def _parse(name: str, data: memoryview) -> tuple[onnx.ModelProto, dict[int, memoryview]]:
    start = bytes(data[:64])
    _refuse_lfs_pointer(name, start)
    if not data:
        raise ValidationError(f"{name} is empty")
    if start[4:8] == b"ORTM":
        raise ValidationError(
            f"{name} is an .ort file, in ONNX Runtime's own format, which webnn cannot read; "
            "open the .onnx model that it was converted from"
        )
    try:
        return parse_model(data)
    except DecodeError:
        if start.startswith(b"\x08"):  # Every model starts with its IR version.
            raise ValidationError(f"{name} is a truncated or damaged ONNX model ({len(data)} bytes)") from None
        raise ValidationError(f"{name} is not an ONNX model{looks_like(start)}") from None


def _refuse_lfs_pointer(what: str, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise ValidationError(f"{what} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
