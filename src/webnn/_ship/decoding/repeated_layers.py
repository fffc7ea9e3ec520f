"""Converting a model's repeated layers once. This module imports PyTorch.

PyTorch takes seconds to export each layer with dynamic sizes. So the first layer of each *kind* is exported, with its
hidden state and its weights as inputs, and `LayerStack.expanded` then copies its nodes for the others.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ..._graph.nodes import Graph, Value, live_nodes
from ..._operators.builder import Builder
from ..._passes.driver import map_operands


@dataclasses.dataclass(frozen=True)
class LayerStack:
    path: str  # In the model.
    layers: Any
    kinds: Sequence[int]  # For each layer, the first that computes the same function of its weights and its cache.
    hidden: Any  # An example of what passes from one layer to the next.

    @property
    def firsts(self) -> list[int]:
        return sorted({*self.kinds})

    def weights(self, index: int) -> dict[str, Any]:
        """A layer's weights, by their names in the model."""
        return {f"{self.path}.{index}.{name}": x for name, x in _weights(self.layers[index]).items()}

    @contextlib.contextmanager
    def cut(self, fed: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Skip the repeats. Layer N reads `fed["hidden.N"]`, and what follows the stack reads `fed["hidden.last"]`.

        The dictionary gets what the stack was given as `output.first`, and what layer N gave as `output.N`.
        """
        found: dict[str, Any] = {}
        others: list[Any] = []

        def forward(index: int, original: Any, hidden: Any, *args: Any, **kwargs: Any) -> Any:
            found.setdefault("output.first", hidden)
            if self.kinds[index] == index:
                others[:] = [original(fed[f"hidden.{index}"], *args, **kwargs)]
                found[f"output.{index}"] = _hidden_of(others[0])
            return fed["hidden.last"] if torch.is_tensor(others[0]) else (fed["hidden.last"], *others[0][1:])

        with _wrapped(self.layers, forward):
            yield found

    def expanded(self, graph: Graph) -> Graph:
        """The whole model, from the graph of the cut one, in which only the first layers have a past and a present."""
        b, inputs = Builder[Value](), dict(graph.inputs)
        b.constants.update(graph.constants)
        own = [name for name in inputs if name.startswith(("hidden.", "past.", f"{self.path}."))]
        varying = {inputs.pop(name) for name in own}
        for node in graph.nodes:
            if varying.isdisjoint(node.inputs):
                b.record(node)
            else:
                varying.update(node.outputs)

        def copy(given: Mapping[str, Value], wanted: Sequence[str], labels: tuple[str, str]) -> list[Value]:
            new, results = {graph.inputs[name]: x for name, x in given.items()}, [graph.outputs[x] for x in wanted]
            for node in live_nodes(graph.nodes, results)[0]:
                if node.output in varying:
                    new.update({x: Value(x.shape, x.data_type) for x in node.outputs})
                    operands, made = map_operands(node, lambda x: new.get(x, x)), tuple(new[x] for x in node.outputs)
                    b.record(
                        dataclasses.replace(node, operands=operands, outputs=made, label=node.label.replace(*labels))
                    )
            return [new[value] for value in results]

        hidden, outputs = graph.outputs["output.first"], dict[str, Value]()
        for index, kind in enumerate(self.kinds):
            arrays = (b.array(x.numpy()) for x in self.weights(index).values())
            given = {f"hidden.{kind}": hidden, **dict(zip(self.weights(kind), arrays, strict=True))}
            for side in (0, 1):
                past = graph.inputs[name := f"past.{2 * kind + side}"]
                given[name] = inputs[f"past.{2 * index + side}"] = Value(past.shape, past.data_type)
            wanted = f"output.{kind}", f"present.{2 * kind}", f"present.{2 * kind + 1}"
            hidden, *presents = copy(given, wanted, (f"{self.path}.{kind}", f"{self.path}.{index}"))
            outputs |= {f"present.{2 * index + side}": value for side, value in enumerate(presents)}
        (logits,) = copy({"hidden.last": hidden}, ["logits"], ("", ""))
        return b.finish(inputs, {"logits": logits, **outputs})


def find_stack(model: Any, past: Sequence[Any], run: Callable[[], Sequence[Any]]) -> LayerStack | None:
    """The model's layers, if some repeat and they pass on nothing but a hidden state. `run()` gives the presents.

    Two layers are of a kind if they have the same settings, and a run shows that they call the same operators on the
    same arguments, but for their own hidden states, weights and pasts.
    """
    lists = [(x, y) for x, y in model.named_modules() if isinstance(y, torch.nn.ModuleList) and 2 * len(y) == len(past)]
    if len(lists) != 1 or len({*lists[0][1]}) != len(lists[0][1]):
        return None
    (path, layers), trace = lists[0], _Trace(past)
    with _wrapped(layers, functools.partial(trace.layer, layers)), trace:
        presents = run()
    if not trace.is_chain or len(trace.calls) != len(layers):
        return None
    signatures = [
        repr((calls, _settings(layers[index]), [trace.names.get(id(x), (0, x))[1] for x in pair]))
        for index, (calls, *pair) in enumerate(zip(trace.calls, presents[::2], presents[1::2], strict=True))
    ]
    kinds = [signatures.index(signature) for signature in signatures]
    return LayerStack(path, layers, kinds, trace.hidden) if len({*kinds}) < len(kinds) else None


class _Trace(TorchDispatchMode):  # type: ignore[misc]
    """Records each layer's ATen calls. Its own tensors get names relative to it, so like layers compare equal."""

    def __init__(self, past: Sequence[Any]) -> None:
        super().__init__()
        self.calls: list[list[object]] = []
        self.names: dict[int, tuple[int, Hashable]] = {id(x): (at // 2, at % 2) for at, x in enumerate(past)}
        self.hidden: Any = None
        self.is_chain = True
        self._current: int | None = None
        self._alive: list[object] = []  # So that no id is used twice.

    def layer(self, layers: Any, index: int, original: Any, *args: Any, **kwargs: Any) -> Any:
        follows = bool(args) and index == len(self.calls) and (index == 0 or args[0] is self.hidden)
        self.is_chain &= follows
        if not self.is_chain:
            return original(*args, **kwargs)
        self._current = index
        self.names |= {id(x): (index, name) for name, x in {**_weights(layers[index]), "": args[0]}.items()}
        self.calls.append([])
        result = original(*args, **kwargs)
        self.hidden = _hidden_of(result)
        self.calls[-1].append(self._described(self.hidden))
        self._current = None
        if index == len(layers) - 1:
            self.names.pop(id(self.hidden), None)
        return result

    def __torch_dispatch__(self, operator: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **(kwargs or {}))
        self._alive.append((args, kwargs, result))
        call = operator, pytree.tree_map(self._described, (args, kwargs))
        if self._current is not None:
            self.calls[-1].append(call)
            for number, made in enumerate(filter(torch.is_tensor, pytree.tree_leaves(result))):
                self.names[id(made)] = self._current, (len(self.calls[-1]), number)
        return result

    def _described(self, item: Any) -> object:
        if not torch.is_tensor(item):
            return item
        owner, name = self.names.get(id(item), (self._current, id(item)))
        self.is_chain &= owner == self._current
        return name, item.shape, item.dtype


@contextlib.contextmanager
def _wrapped(layers: Any, forward: Callable[..., Any]) -> Iterator[None]:
    """Each layer calls `forward(index, original, *args, **kwargs)`."""
    for index, layer in enumerate(layers):
        layer.forward = functools.partial(forward, index, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward


def _hidden_of(result: Any) -> Any:
    return result if torch.is_tensor(result) else result[0]


def _weights(layer: Any) -> dict[str, Any]:
    return dict([*layer.named_parameters(), *layer.named_buffers()])


def _settings(layer: Any) -> list[object]:
    """A layer's plain attributes. They may choose a branch at another length, which the trace would not show."""
    return [
        (type(module), name, value)
        for module in layer.modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float | str | None) and not name.startswith(("layer_id", "layer_num"))
    ]
