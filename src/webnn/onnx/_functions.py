"""ONNX's own definitions of its operators: schemas, and the function bodies that some of them have."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import onnx
from onnx import defs

from ._registry import FIRST_OPSET, LAST_OPSET
from ._tensor import Tensor, Unsupported


@functools.cache
def schema_of(op_type: str, domain: str, opset: int) -> defs.OpSchema | None:
    return defs.get_schema(op_type, opset, domain) if defs.has(op_type, opset, domain) else None


def checked_version(op_type: str, domain: str, opset: int) -> int:
    """The version of an operator that an opset means, which the converters must know."""
    if (schema := schema_of(op_type, domain, opset)) is None:
        return opset
    first = schema_of(op_type, domain, FIRST_OPSET)
    if not domain and not (first.since_version if first else 0) <= schema.since_version <= LAST_OPSET:
        raise Unsupported(f"its version {schema.since_version} is outside opsets {FIRST_OPSET} to {LAST_OPSET}")
    return schema.since_version


def mistyped_attribute(node: onnx.NodeProto, domain: str, opset: int) -> str:
    """What is wrong with the first attribute whose type is not the schema's, or ""."""
    for attribute in node.attribute[:]:
        wanted = _attribute_types(node.op_type, domain, opset)
        if attribute.type and attribute.type != wanted.get(attribute.name, attribute.type):
            given, right = map(onnx.AttributeProto.AttributeType.Name, (attribute.type, wanted[attribute.name]))
            return f"has the attribute {attribute.name!r} as {given}, but it must be {right}"
    return ""


@functools.cache
def _attribute_types(op_type: str, domain: str, opset: int) -> dict[str, int]:
    # The engine reads a Constant's attribute by its type, whatever its name.
    schema = None if op_type == "Constant" else schema_of(op_type, domain, opset)
    attributes: dict[str, Any] = schema.attributes if schema else {}
    return {name: int(attribute.type) for name, attribute in attributes.items()}


def function_body(
    node: onnx.NodeProto, schema: defs.OpSchema, opset: int, inputs: Sequence[Tensor | None]
) -> onnx.FunctionProto | None:
    """The operator in terms of others, if ONNX defines it so."""

    def newest(versions: Sequence[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    native: object = schema  # The stubs lack these members.
    if versions := getattr(native, "context_dependent_function_opset_versions"):  # noqa: B009
        types = [(onnx.TypeProto() if tensor is None else tensor.type_proto()).SerializeToString() for tensor in inputs]
        build = getattr(native, "get_context_dependent_function_with_opset_version")  # noqa: B009
        try:
            data = build(newest(versions), node.SerializeToString(), types)
        except Exception:  # ONNX has no body for these types or attributes.
            return None
    elif versions := getattr(native, "function_opset_versions"):  # noqa: B009
        data = getattr(native, "get_function_with_opset_version")(newest(versions))  # noqa: B009
    else:
        return None
    body = onnx.FunctionProto.FromString(data)
    return body if body.node else None


def bound_nodes(body: onnx.FunctionProto, node: onnx.NodeProto, schema: defs.OpSchema) -> Iterator[onnx.NodeProto]:
    """The body's nodes, with the calling node's attributes in place of the references to them."""
    given = {name: item.default_value for name, item in schema.attributes.items() if item.default_value.type}
    given |= {attribute.name: attribute for attribute in node.attribute}
    for inner in body.node:
        for attribute in [attribute for attribute in inner.attribute if attribute.ref_attr_name]:
            name, value = attribute.name, given.get(attribute.ref_attr_name)
            if value is None:
                inner.attribute.remove(attribute)
            else:
                attribute.CopyFrom(value)
                attribute.name = name
        yield inner
