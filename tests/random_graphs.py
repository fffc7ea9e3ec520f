"""Seeded random, valid graphs: of any operators, and near the patterns that the rewrites look for."""

import math
from typing import NamedTuple

import numpy as np
from sampling import SPEC_OPERATORS, Recording, arguments, first_operand, fits

import webnn
from webnn._graph.data_types import numpy_type
from webnn._graph.nodes import Graph, Value
from webnn._graph.signature import evaluate_shape, match_shapes
from webnn._graph.sizes import DynamicSize, evaluate

_MOST_ELEMENTS = 6000


class Case(NamedTuple):
    graph: Graph
    feeds: dict

    @classmethod
    def of(cls, built, feeds):
        return cls(built._executable.graph, {name: feeds[name] for name in built.inputs})

    @property
    def sizes(self):
        return match_shapes((name, value.shape, self.feeds[name].shape) for name, value in self.graph.inputs.items())


def dag(d, reference, length, *, dynamic, ops=SPEC_OPERATORS, recorder=Recording):
    """Calls that read any earlier results, some of them twice. None if the sizes that were drawn are refused."""
    recording = recorder(reference, d.getrandbits(32), dynamic=dynamic, constants=d.choice([0.1, 0.5, 0.9]))
    drawn, made = [], []  # Arrays stand for operands by their id, so all must stay alive.
    for _ in range(length):
        op = d.choice(ops)
        while made and not fits(op, made[-1]) and d.random() < 0.9:
            op = d.choice(ops)
        earlier = [x for x in made if fits(op, x)]
        x = d.choice([earlier[-1], d.choice(earlier)]) if earlier else first_operand(d, op)
        drawn.append(kwargs := arguments(d, op, x))
        for name in sorted(kwargs.keys() & {"b", "false_value", "slope", "c", "bias", "condition"}):
            alike = [y for y in [x, *made] if (y.shape, y.dtype) == (kwargs[name].shape, kwargs[name].dtype)]
            kwargs[name] = d.choice([kwargs[name], *alike[-2:]])
        try:
            count, results = len(recording.b._nodes), recording.call(op, kwargs)
            inputs = recording.b._inputs.items()
            sizes = match_shapes((name, value.shape, recording.feeds[name].shape) for name, value in inputs)
            if not all(condition.holds(sizes) for x in recording.b._nodes[count:] for condition, _ in x.conditions):
                continue
        except webnn.ValidationError:  # The rank has grown past the limit, or an empty axis has no result.
            continue
        for result in results:
            if math.prod(shape := evaluate_shape(result.shape, sizes)) <= _MOST_ELEMENTS:
                made.append(np.zeros(shape, numpy_type(result.data_type)))
                recording.operands[id(made[-1])] = result
    if not made:
        return None
    read = {value for node in recording.b._nodes for value in node.inputs}
    operands = [recording.operands[id(x)] for x in made]
    outputs = [x for x in operands[:-1] if d.random() < (0.15 if x._value in read else 0.8)] + operands[-1:]
    outputs += d.sample(outputs, d.random() < 0.1)
    return Case.of(recording.b.build({f"y{i}": x for i, x in enumerate(outputs)}), recording.feeds)


def converted(item, values, sizes=None):
    """An argument of a node, with what `values` has for its operands and, given `sizes`, numbers for its sizes."""
    if isinstance(item, tuple):
        return [converted(x, values, sizes) for x in item]
    if isinstance(item, Value):
        return values[item]
    return evaluate(item, sizes) if sizes is not None and isinstance(item, DynamicSize) else item


def redeclared(b, graph):
    """Declare a graph's inputs and constants on another builder. Returns the operand for each value."""
    values = {value: b.input(name, value.shape, value.data_type) for name, value in graph.inputs.items()}
    values |= {value: b._stored_constant(data, value.shape, value.data_type) for value, data in graph.constants.items()}
    return values


def replay(graph, values, call, sizes=None):
    """Make a graph's calls again, as `call(node, arguments)`, given `values` for its inputs and constants."""
    for node in graph.nodes:
        kwargs = {name: converted(item, values, sizes) for name, item in {**node.operands, **node.options}.items()}
        results = call(node, kwargs)
        values.update(zip(node.outputs, results if isinstance(results, list) else [results], strict=True))
    return [values[value] for value in graph.outputs.values()]


_ALIKE = [
    "add sub mul div max".split(),
    "lesser lesser_or_equal greater greater_or_equal equal".split(),
    "sigmoid tanh relu neg sqrt reciprocal identity cos".split(),
    "reduce_mean reduce_sum reduce_max".split(),
]


def _nudged(d, item):
    if isinstance(item, bool):
        return not item
    if isinstance(item, list) and item:
        at = d.randrange(len(item))
        return d.sample(item, len(item)) if d.flip() else [*item[:at], _nudged(d, item[at]), *item[at + 1 :]]
    return item + d.choice([-1, 1]) if isinstance(item, int | float | DynamicSize) else item


def _changed(d, b, op, kwargs, known):
    """A call that differs in one respect. It may not be valid."""
    names = [name for name, item in kwargs.items() if isinstance(item, webnn.MLOperand)]
    options, kind = [name for name in kwargs if name not in names], d.randrange(7)
    if kind == 0:
        return d.choice(next((family for family in _ALIKE if op in family), [op])), kwargs
    if options and (kind < 3 or not names):
        name = d.choice(options)
        return op, {**kwargs, name: _nudged(d, kwargs[name])}
    x = kwargs[name := d.choice(names)]
    if kind < 4:
        other = d.choice(names)
        return op, {**kwargs, name: kwargs[other], other: x}
    if kind == 4:
        x = d.choice([y for y in known if (y.shape, y.data_type) == (x.shape, x.data_type)] or [x])
    elif kind == 5:  # It now broadcasts.
        x = b.slice(x, [0] * len(x.shape), [size if d.random() < 0.7 else 1 for size in x.shape])
    else:
        x = b.reshape(x, d.choice([[1, *x.shape], x.shape[1:], d.sample(x.shape, len(x.shape))]))
    return op, {**kwargs, name: x}


def near_miss(d, reference, case):
    """The graph with one call changed, or with an intermediate value as another output. None if that is not valid."""
    b, graph = webnn.MLGraphBuilder(reference), case.graph
    values = redeclared(b, graph)
    target, exposes = d.choice(graph.nodes), d.random() < 0.2

    def call(node, kwargs):
        changes = node is target and not exposes
        op, kwargs = _changed(d, b, node.op, kwargs, values.values()) if changes else (node.op, kwargs)
        results = getattr(b, op)(**kwargs)
        if isinstance(results, list) and len(results) != len(node.outputs):
            raise webnn.ValidationError("the number of outputs has changed")
        return results

    try:
        outputs = replay(graph, values, call) + [values[target.output]] * exposes
        built = b.build({f"y{i}": x for i, x in enumerate(outputs)})
        built.compute_shapes({name: case.feeds[name].shape for name in built.inputs})
    except webnn.ValidationError:
        return None
    return Case.of(built, case.feeds)
