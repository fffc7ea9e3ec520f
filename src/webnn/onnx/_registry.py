"""The table of converters from ONNX operators.

A converter takes the builder, then the node's inputs (None for an omitted one), then its attributes as keywords. It may
also ask for `version` (of the operator) and `output_count`. It returns the outputs, or raises `Unsupported`. A node
with an input, attribute or output that its converter does not know falls back, so a new opset cannot change a result.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ._tensor import BOOL, ImportBuilder, Operand, Tensor, Unsupported

F = TypeVar("F", bound=Callable[..., Any])

FIRST_OPSET = 7
LAST_OPSET = 29  # The newest that the converters were checked against.
MICROSOFT = "com.microsoft"


@dataclass(frozen=True, eq=False)
class Converter:
    function: Callable[..., Operand | Sequence[Operand | None]]
    note: str  # The limits of what it converts, for the docs.
    boolean: bool | int  # Whether its results are bool, or the index of the input whose type they share.
    signature: inspect.Signature

    def __call__(
        self, b: ImportBuilder, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], **extras: int
    ) -> list[Tensor | None]:
        keywords = {
            **attributes,
            **{name: value for name, value in extras.items() if name in self.signature.parameters},
        }
        _check_call(self, tuple([x is not None for x in inputs]), tuple(keywords))
        result = self.function(b, *inputs, **keywords)
        decider = None if isinstance(self.boolean, bool) or self.boolean >= len(inputs) else inputs[self.boolean]
        boolean = self.boolean is True or (decider is not None and decider.element == BOOL)
        results = [result] if isinstance(result, Operand) else result
        return [None if x is None else b.adopt(x, boolean=boolean and x.data_type == "uint8") for x in results]


@functools.lru_cache(maxsize=4096)
def _check_call(converter: Converter, present: tuple[bool, ...], keywords: tuple[str, ...]) -> None:
    parameters = converter.signature.parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in set(keywords) - parameters.keys():
            raise Unsupported(f"the attribute {name} is not supported")
    try:
        bound = converter.signature.bind(True, *present, **dict.fromkeys(keywords, True))
    except TypeError as error:
        raise Unsupported(f"its inputs or attributes are not supported: {error}") from None
    for name, given in bound.arguments.items():
        if given is False and parameters[name].default is inspect.Parameter.empty:
            raise Unsupported(f"its input {name} is missing")


CONVERTERS: dict[tuple[str, str], Converter] = {}


def converts(*op_types: str, domain: str = "", note: str = "", boolean: bool | int = 0) -> Callable[[F], F]:
    def register(function: F) -> F:
        for op_type in op_types:
            CONVERTERS[domain, op_type] = Converter(function, note, boolean, inspect.signature(function))
        return function

    return register
