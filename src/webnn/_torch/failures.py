"""Short messages for what cannot be converted, which say where it is in the user's code."""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils import _pytree as pytree

from .._cpython import values_in_traceback
from .._errors import Error, NotSupportedError, ValidationError, abridged, printable

_SHOWN = 5
_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n {4}(.*))?')
_DYNAMO_ROOT = re.compile(r"^[LG]\['\w+'\]\.?")  # Under `torch.compile`, a path starts at a variable.
_LACKING_FLOATS = torch.float64, torch.bfloat16


def module_path(node: torch.fx.Node) -> str:
    """The path of the innermost module that made the node, such as "encoder.layers.0". The root's is empty."""
    path: str = [("", ""), *(node.meta.get("nn_module_stack") or {}).values()][-1][0]
    return _DYNAMO_ROOT.sub("", path)


def is_in_pytorch(file: str) -> bool:
    return file.startswith("<eval_with_key>") or Path(file).is_relative_to(Path(torch.__file__).parent)


def type_advice(dtypes: Iterable[object]) -> str:
    return "; convert the module and its arguments with float()" * any(x in _LACKING_FLOATS for x in dtypes)


def inexpressible(name: str, reasons: Sequence[tuple[torch.fx.Node | None, str]]) -> NotSupportedError:
    """Each line of source is listed once, for the first operator that failed on it."""
    found: dict[str, str] = {}
    for node, reason in reasons:
        if node is None:
            found.setdefault(reason, reason)
            continue
        values = pytree.tree_leaves([x.meta.get("val") for x in (node, *node.all_input_nodes)])
        advice = type_advice(getattr(x, "dtype", None) for x in values)
        line = _users_line(_FRAME.findall(node.meta.get("stack_trace") or ""))
        where = f" in the module {path!r}" if (path := module_path(node)) else ""
        found.setdefault(line or where, f"{node.target}{where}: {reason}{advice}{line}")
    lines = "".join(f"\n  {text}" for text in abridged(list(found.values()), _SHOWN))
    return NotSupportedError(f"{name} has operators that WebNN cannot express:{lines}")


def capture_failure(name: str, error: Exception) -> Error:
    frames = [(x.filename, str(x.lineno), x.line or "") for x in traceback.extract_tb(error.__traceback__)]
    kind = ValidationError if isinstance(error, torch._dynamo.exc.UserError) else NotSupportedError
    needs_data = isinstance(error, GuardOnDataDependentSymNode)
    cause = "a branch or a size depends on a tensor's values" if needs_data else summary(error)
    if unknown := re.match(r"Found <class '(.*)'> in (\w+), which is not a known type", cause):
        advice = "; for transformers, pass use_cache=False" * unknown[1].endswith("Cache")
        return kind(f"{name} has a {unknown[1]} in its {unknown[2]}, which torch.export cannot look into{advice}")
    return kind(f"torch.export cannot capture {name}: {cause}{_users_line(frames)}")


def translation_failure(name: str, error: Exception) -> NotSupportedError:
    """The exporter's errors name the node only in prose, so it is taken from the innermost frame that has one."""
    chain = list(_causes(error))
    held = [value for x in chain for value in values_in_traceback(x, "node")]
    nodes = [node for node in held if isinstance(node, torch.fx.Node)]
    if not nodes:
        return NotSupportedError(f"PyTorch's ONNX exporter cannot convert {name}: {summary(chain[-1])}")
    is_missing = type(chain[-1]).__name__ == "DispatchError"
    reason = "has no translation for it" if is_missing else f"fails on it ({summary(chain[-1])})"
    operands = (x.meta.get("val") for x in nodes[-1].all_input_nodes)
    if any(isinstance(x, torch.Tensor) and x.is_complex() for x in operands):
        reason += " with complex numbers"
    return inexpressible(name, [(nodes[-1], f"PyTorch's ONNX exporter {reason}")])


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def summary(error: BaseException) -> str:
    """The first paragraph. The rest of PyTorch's messages is advice on debugging PyTorch itself."""
    return str(error).strip().split("\n\n")[0][:1000] or type(error).__name__


def _users_line(frames: Sequence[tuple[str, str, str]]) -> str:
    """The innermost frame outside PyTorch, as a line of a message."""
    for file, number, text in reversed(frames):
        if not is_in_pytorch(file) and Path(file).parent != Path(__file__).parent:
            return "\n    " + printable(f"at {file}:{number}" + f": {text.strip()}" * bool(text))
    return ""
