"""The guards of a program: what tracing assumed about its dynamic sizes, as Python expressions."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import uninteresting_files
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._traceback import CapturedTraceback

from .failures import is_in_pytorch


def guards(program: ExportedProgram, shape_env: Any, symbols: Container[str]) -> Iterator[str]:
    """The guards on these symbols. Any others are on sizes that depend on data, which the importer refuses."""
    located = [(x.expr, getattr(x.sloc.framework_loc, "filename", "")) for x in shape_env.guards]
    located += [(x.expr, _caller(x.stack)) for group in shape_env.deferred_runtime_asserts.values() for x in group]
    expressions = [expression for expression, file in located if not _is_about_speed(expression, file)]
    if not shape_env.source_to_var:  # The program was read from a file, which keeps its guards in two other forms.
        checks = program.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default)
        asserted = (getattr(node.args[0], "meta", {}).get("val") for node in checks)
        expressions += [x.node.expr for x in asserted if isinstance(x, torch.SymBool)]
        saved = getattr(program, "_guards_code", ())
        yield from (text for text in saved if not re.search(r"\.(stride|storage_offset)\(\)", text))
    for expression in map(shape_env.replace, expressions):
        if all(symbol.name in symbols for symbol in expression.free_symbols):
            yield as_python(expression)


def as_python(expression: Any) -> str:
    return str(PythonPrinter().doprint(expression))


def keeping_stacks() -> AbstractContextManager[object]:
    """Keep each guard's stack trace, which PyTorch drops when tracing ends. It tells the user's guards from others."""
    return mock.patch.object(CapturedTraceback, "cleanup")


def _caller(stack: Any) -> str:
    """The file that asked about a size. If that is forgotten, it counts as PyTorch's."""
    files: list[str] = [frame.filename for frame in reversed(stack.summary())]
    return next((file for file in files if file not in uninteresting_files()), str(torch.__file__))


def _is_about_speed(expression: Any, file: str) -> bool:
    """Whether a library only asked if a size is 1, or the like, to work out strides or to choose a kernel.

    Such guards would rule out a batch of 1, or one token, in most models, though the results do not depend on them.
    """
    if not expression.is_Relational or "%" in (text := as_python(expression)):
        return False
    if text.endswith((" >= 2", " > 1", " != 1")):
        return is_in_pytorch(file) or Path(file).parts[-3:-1] == ("transformers", "integrations")
    return is_in_pytorch(file) and expression.rel_op == "!="
