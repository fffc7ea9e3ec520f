"""Arrays, lists and bytes on their way in and out."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from support import f32

import webnn


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def written(context, value, shape, data_type):
    tensor = context.create_tensor(shape, data_type, readable=True, writable=True)
    context.write_tensor(tensor, value)
    return tensor.numpy()


def computed(context, value, shape, data_type):
    b = webnn.MLGraphBuilder(context)
    return context.compute(b.build({"y": b.identity(b.input("x", shape, data_type))}), {"x": value})["y"]


def constant(context, value, shape, data_type):
    b = webnn.MLGraphBuilder(context)
    return context.compute(b.build({"y": b.identity(b.constant(value, data_type, shape))}), {})["y"]


def constant_tensor(context, value, shape, data_type):
    return constant(context, context.create_constant_tensor(value, data_type, shape), None, None)


ways_in = pytest.mark.parametrize("way", [written, computed, constant, constant_tensor])
GRID = [[1, 2], [3, 4]]


@ways_in
@pytest.mark.parametrize(
    ("value", "data_type", "expected"),
    [
        (GRID, "float32", GRID),
        ([1, 2, 3, 4], "int8", GRID),
        (np.array(GRID, ">f4"), "float32", GRID),
        (np.array(GRID, np.float32, order="F"), "float32", GRID),
        (f32([[4, 3], [2, 1]])[::-1, ::-1], "float32", GRID),
        (np.broadcast_to(np.float32(7), (2, 2)), "float32", [[7, 7], [7, 7]]),
        (np.array(GRID, ml_dtypes.bfloat16), "float16", GRID),
        (np.array(GRID, ml_dtypes.int4), "uint32", GRID),
        (np.eye(2, dtype=bool), "uint8", [[1, 0], [0, 1]]),
        ([[2**64 - 1, 1], [2**63, 0]], "uint64", [[2**64 - 1, 1], [2**63, 0]]),
        ([[1e300, 2**70], [0.5, -1]], "float16", [[math.inf, math.inf], [0.5, -1]]),
        (OnlyDLPack(f32(GRID)), "float32", GRID),
        (f32(GRID).tobytes(), "float32", GRID),
        (memoryview(b"\0" + f32(GRID).tobytes())[1:], "float32", GRID),
        (memoryview(np.float16(GRID).view(np.uint16)), "float16", GRID),
        (memoryview(bytes([1, 0, 2, 0, 3, 0, 4, 0]))[::2], "uint8", GRID),
    ],
)
def test_accepted(context, way, value, data_type, expected):
    result = way(context, value, [2, 2], data_type)
    assert (result.tolist(), result.dtype) == (expected, np.dtype(data_type))


@ways_in
@pytest.mark.parametrize(
    ("value", "data_type", "message"),
    [
        (f32(GRID), "int32", "holds floats, but the data type is int32"),
        ([[1, 2], [3, 300]], "uint8", "holds 300, which does not fit in uint8"),
        (np.array([[1, 2], [3, -1]]), "uint64", "holds -1, which does not fit in uint64"),
        ([[2**63, -1], [0, 0]], "int64", f"holds {2**63}, which does not fit"),
        (np.zeros((4, 1)), "float32", "has shape [4, 1], but [2, 2] is expected"),
        (np.broadcast_to(0.0, (2**20, 2**20)), "float32", "has shape [1048576, 1048576], but [2, 2] is expected"),
        ([1, 2, 3], "float32", "has shape [3], but [2, 2] is expected"),
        (1.0, "float32", "has shape [], but [2, 2] is expected"),
        ([[1, 2], [3]], "float32", "cannot be read as an array"),
        (bytes(15), "float32", "has 15 bytes, but float32[2, 2] takes 16"),
        (memoryview(np.int32(GRID)), "float32", "is a buffer of int32"),
        (np.ma.masked_equal(GRID, 2), "float32", "masked"),
        (np.ones((2, 2), complex), "float32", "must be real numbers"),
        (["1", "2", "3", "4"], "float32", "must be real numbers"),
        ([1, 2, 3, None], "float32", "must be real numbers"),
        (None, "float32", "must be real numbers"),
    ],
)
def test_refused(reference, way, value, data_type, message):
    with pytest.raises(webnn.ValidationError, match=re.escape(message)):
        way(reference, value, [2, 2], data_type)


@pytest.mark.parametrize(
    ("value", "data_type"),
    [
        (1.5, "float32"),
        (np.zeros(2), "float32"),
        ([1, 2], "int32"),
        (True, "uint8"),
        (np.int64(1), "int64"),
        (np.float16([1]), "float16"),
    ],
)
def test_default_types(b, value, data_type):
    assert b.constant(value).data_type == data_type


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (2**31, "does not fit in int32"),
        (np.int16([1]), "give a data_type"),
        (b"1", "needs a data_type"),
        ([], "outside the range 1"),
    ],
)
def test_no_default_type_fits(b, value, message):
    with pytest.raises(webnn.ValidationError, match=message):
        b.constant(value)


@pytest.mark.parametrize(
    ("number", "data_type", "expected"),
    [
        (2.5, "int8", 2),
        (300, "int8", 127),
        (math.nan, "int32", 0),
        (2**64 - 1, "uint64", 2**64 - 1),
        (65520, "float16", math.inf),
        (2**60 + 2**36 + 1, "float32", 2**60 + 2**37),
    ],
)
def test_a_lone_number_is_cast_as_the_spec_says(context, number, data_type, expected):
    assert constant(context, number, None, data_type).item() == expected


def test_a_constant_is_captured_at_the_call(context, b):
    data = np.ones(1000, np.float32)
    y = b.neg(b.constant(data))
    data[:] = 5
    assert context.compute(b.build({"y": y}), {})["y"].min() == -1


def test_four_bit_tensors_pack_the_first_element_low(context):
    tensor = context.create_tensor([3], "int4", readable=True, writable=True)
    context.write_tensor(tensor, [1, -2, 7])
    assert context.read_tensor(tensor, bytearray(2)) == b"\xe1\x07"
    context.write_tensor(tensor, b"\x8f\x02")
    assert (tensor.numpy().tolist(), tensor.numpy().dtype) == ([-1, -8, 2], ml_dtypes.int4)
    with pytest.raises(webnn.ValidationError, match="holds 8, which does not fit in int4"):
        context.write_tensor(tensor, [0, 0, 8])


def test_read_fills_the_callers_buffer(context, tensors):
    context.write_tensor(tensors[0], [1, 2, 3])
    whole = np.zeros(6, ">f4")
    strided, raw = whole[::2], bytearray(12)
    assert context.read_tensor(tensors[0], out=strided) is strided
    assert context.read_tensor_async(tensors[0], raw).result() is raw
    assert (whole.tolist(), raw) == ([1, 0, 2, 0, 3, 0], f32([1, 2, 3]).tobytes())


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.zeros(3), "float64"),
        (f32([0] * 4), "shape"),
        (bytes(12), "read-only"),
        (bytearray(11), "11 bytes"),
        ([0] * 3, "must be a NumPy array"),
        (np.broadcast_to(f32(0), 3), "read-only"),
    ],
)
def test_read_refuses_a_wrong_buffer(context, tensors, out, message):
    with pytest.raises(webnn.ValidationError, match=message):
        context.read_tensor(tensors[0], out)


def test_a_tensor_is_a_value_too(context, double, tensors):
    context.write_tensor(tensors[0], [1, 2, 3])
    np.asarray(tensors[0])[:] = 0  # A copy.
    assert context.compute(double, {"x": tensors[0]})["y"].tolist() == [2, 4, 6]
