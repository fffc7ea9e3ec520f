"""What ONNX calls our operators, for both writing and importing models."""

_IRREGULAR = {
    "gather_nd": "GatherND",
    "is_infinite": "IsInf",
    "is_nan": "IsNaN",
    "lesser": "Less",
    "lesser_or_equal": "LessOrEqual",
    "prelu": "PRelu",
    "reduce_product": "ReduceProd",
    "round_even": "Round",
    "scatter_nd": "ScatterND",
}


def onnx_name(op: str) -> str:
    """The type of the ONNX operator that matches one of ours. Most names differ only in their case."""
    return _IRREGULAR.get(op) or op.removeprefix("logical_").title().replace("_", "")
