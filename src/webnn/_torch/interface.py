"""A program's arguments and result, as nests of the graph's inputs and outputs."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterable, Sequence
from inspect import Parameter
from typing import Any

from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from .._errors import NotSupportedError, ValidationError
from .._runtime.cache import PLAIN
from .._tracing.nests import leaves
from .._tracing.trace import unused_name
from .capture import Captured
from .function import Converted, Port
from .translation import translate


def convert(captured: Captured, output_names: Sequence[str] | None = None) -> Converted:
    name, program = captured.name, captured.program
    specs = program.graph_signature
    inputs = _ports(spec for spec in specs.input_specs if spec.kind == InputKind.USER_INPUT)
    outputs = _ports(spec for spec in specs.output_specs if spec.kind == OutputKind.USER_OUTPUT)
    args, kwargs = _unflattened(f"{name} takes", inputs, program.call_spec.in_spec)
    result = _unflattened(f"{name} returns", outputs, program.call_spec.out_spec)
    arguments = _signature(captured, len(args), kwargs).bind(*args, **kwargs)
    order = _name_ports(f"{name} takes", dict(arguments.arguments), inputs)
    returned = _name_ports(f"{name} returns", result, outputs)
    if not returned:
        raise ValidationError(f"{name} returns no tensor, so there is nothing to compute")
    if output_names is not None:
        if not len(returned) == len(output_names) == len(set(output_names)):
            raise ValidationError(f"{name} returns {len(returned)} tensors, each of which needs a name of its own")
        for port, new in zip(returned, output_names, strict=True):
            port.name = new
    graph = translate(captured, _names(inputs), _names(outputs))
    graph = dataclasses.replace(graph, inputs={port.name: graph.inputs[port.name] for port in order})
    return Converted(name, graph, arguments, result)


def _ports(specs: Iterable[Any]) -> list[object]:
    return [spec.arg.value if isinstance(spec.arg, ConstantArgument) else Port() for spec in specs]


def _names(items: Iterable[object]) -> list[str]:
    return [item.name for item in items if isinstance(item, Port)]


def _unflattened(what: str, items: Sequence[object], structure: Any) -> Any:
    try:
        return pytree.tree_unflatten(items, structure)
    except Exception as error:  # A class that is registered with PyTorch may compute on its tensors as it is made.
        raise _opaque(what) from error


def _name_ports(what: str, nest: object, items: Sequence[object]) -> list[Port]:
    """Name each port by its place in the nest, as a trace does, and return them in that order."""
    named: dict[str, Port] = {}
    for path, leaf in leaves(nest):
        if isinstance(leaf, Port):
            leaf.name = unused_name(path or "output", named)
            named[leaf.name] = leaf
    if not all(_names(items)):
        raise _opaque(what)
    return list(named.values())


def _opaque(what: str) -> NotSupportedError:
    return NotSupportedError(
        f"{what} tensors in an object that is not a tuple, list, dict or dataclass; wrap it in a module that uses those"
    )


def _signature(captured: Captured, count: int, keywords: Iterable[str]) -> inspect.Signature:
    """The signature of `forward`, in which each argument that went to `**kwargs` is a parameter of its own."""
    if captured.signature is None:
        names = captured.program.module_call_graph[0].signature.forward_arg_names or [f"arg{i}" for i in range(count)]
        parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in (*names[:count], *keywords)]
        return inspect.Signature(parameters)
    kept = {
        name: Parameter(name, x.kind, default=x.default if x.default is x.empty or type(x.default) in PLAIN else None)
        for name, x in captured.signature.parameters.items()
        if x.kind != x.VAR_KEYWORD
    }
    return inspect.Signature(
        [*kept.values(), *(Parameter(x, Parameter.KEYWORD_ONLY) for x in keywords if x not in kept)]
    )
