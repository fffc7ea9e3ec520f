"""Damaged and forged files, and opening them in a process that has caps on its time and memory."""

import contextlib
import json
import math
import resource
import signal
import warnings

import numpy as np
import onnx
from oracle import judge
from patterns import PATTERNS, pattern
from random_graphs import Case, dag
from routes import computed
from sampling import Draw

import webnn
from webnn._export.onnx_model import write_onnx
from webnn._formats import container
from webnn._formats.encoding import encode
from webnn._graph.data_types import numpy_type
from webnn._graph.signature import evaluate_shape
from webnn._operators.definition import OPERATORS

SECONDS, BYTES = 30, 3 << 30
_MOST_ELEMENTS = 1 << 20  # A valid graph may be as large as it likes, so only small ones are run.
_INTEGERS = [0, 1, 2, 3, -1, -2, 7, 255, 2**31 - 1, 2**31, -(2**31), 2**32, 2**63 - 1, -(2**63)]
_JSON = [None, True, "", "n", "int4", "float16", "nhwc", "//", [], [[]], {}, 0.5, 1e308, 2**64, {"float": "nan"}]
_JSON += [{"float": "inf"}, {"terms": []}, {"terms": [[1, 0]]}, {"terms": [[-1, 0, 0], [5]]}, [0, 0], [2**31] * 9]
_contexts = []


def cap():
    """Call it once in the process that opens the files."""
    warnings.simplefilter("error")
    _contexts[:] = (webnn.create_context(device=name, threads=1) for name in ("reference", "cpu"))
    resource.setrlimit(resource.RLIMIT_AS, (BYTES, BYTES))


def capped(function, *args):
    """The result, or the message of a webnn error. Past the time limit the process dies."""
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        return function(*args)
    except webnn.Error as error:
        if "internal error" in str(error):
            raise
        return f"{type(error).__name__}: {error}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def _original(d):
    while True:
        if d.random() < 0.15:
            case = pattern(d, _contexts[0], d.choice(PATTERNS), 0)
        else:
            case = dag(d, _contexts[0], d.randint(1, 4), dynamic=d.flip())
        if case:
            return case


def _spliced(d, data):
    at, other = d.randrange(len(data)), d.randrange(len(data))
    middle = d.choice([b"", d.randbytes(1), bytes([data[at] ^ 1 << d.randrange(8)]), data[other : other + 8]])
    return data[:at] + middle + data[at + d.choice([1, 1, len(middle), len(data)]) :]


def _integer(d, old):
    return d.choice([old + 1, old - 1, d.randrange(8), d.choice(_INTEGERS)])


def _places(item):
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        yield item, key
        yield from _places(item[key])


def _change_json(d, document):
    places = list(_places(document))
    (parent, key), (donor, given) = d.choice(places), d.choice(places)
    if d.random() < 0.1:
        del parent[key]
    elif type(parent[key]) is int and d.random() < 0.8:
        parent[key] = _integer(d, parent[key])
    elif key == "op":
        parent[key] = d.choice(sorted(OPERATORS))
    else:
        parent[key] = json.loads(json.dumps(d.choice([donor[given], d.choice(_JSON)])))


def _compare(d, graph, feeds):
    """Run a graph of the reference there and on the CPU, with new inputs in place of those that no longer fit."""
    graph = graph._executable.graph
    for name, value in graph.inputs.items():
        old = feeds.get(name, np.zeros(0))
        if (old.ndim, old.dtype) != (len(value.shape), numpy_type(value.data_type)) or not all(
            size == n for size, n in zip(value.shape, old.shape, strict=True) if isinstance(size, int)
        ):
            shape = [size if isinstance(size, int) else 2 for size in value.shape]
            if math.prod(shape) > _MOST_ELEMENTS:
                return "large"
            feeds[name] = d.array(shape, value.data_type)
    case = Case(graph, {name: feeds[name] for name in graph.inputs})
    shapes = [evaluate_shape(value.shape, case.sizes) for node in graph.nodes for value in node.outputs]
    if any(math.prod(max(size, 1) for size in shape) > _MOST_ELEMENTS for shape in shapes):
        return "large"
    expected = computed(case, _contexts[0])
    try:
        return judge(case, computed(case, _contexts[1]), expected, "cpu")
    except webnn.Error as error:
        raise AssertionError(f"only the reference runs it: {error}") from error


def saved_graph(seed, folder):
    d, path = Draw(seed), folder / "graph"
    case = _original(d)
    text, arrays = encode(case.graph)
    if forged := d.random() < 0.9:
        document = json.loads(text)
        for _ in range(d.choice([1, 1, 2])):
            _change_json(d, document)
        text = json.dumps(document) if d.random() < 0.9 else _spliced(d, text.encode()).decode("latin-1")
    path.unlink(missing_ok=True)  # The last one may still be mapped.
    with path.open("wb") as stream:
        container.write(stream, {"graph": text}, arrays)
    if not forged:
        path.write_bytes(damaged := _spliced(d, whole := path.read_bytes()))
        if damaged != whole:
            with contextlib.suppress(webnn.ValidationError, webnn.NotSupportedError):
                raise AssertionError(f"the damage went unnoticed: {webnn.load(path, _contexts[0])}")
            return "damaged"
    return _compare(d, webnn.load(path, _contexts[0]), dict(case.feeds))


def _fields(message):
    for field, item in message.ListFields():
        repeated = not isinstance(item, int | float | str | bytes) and not hasattr(item, "ListFields")
        for at, child in enumerate(item) if repeated else [(None, item)]:
            yield message, field.name, at, child
            if hasattr(child, "ListFields"):
                yield from _fields(child)


def _change_proto(d, model):
    fields = list(_fields(model))
    message, name, at, old = d.choice(fields)
    if d.random() < 0.15 or hasattr(old, "ListFields"):
        if at is None:
            return message.ClearField(name)
        return getattr(message, name).append(old) if d.flip() else getattr(message, name).pop(at)
    if name == "op_type":
        new = d.choice(sorted({schema.name for schema in onnx.defs.get_all_schemas()}))
    elif isinstance(old, bytes) and len(old) % 8 == 0 and old and d.flip():
        numbers = np.frombuffer(old, np.int64).tolist()
        numbers[index] = _integer(d, numbers[index := d.randrange(len(numbers))])
        new = b"".join((n % 2**64).to_bytes(8, "little") for n in numbers)
    elif isinstance(old, bytes | str):
        new = d.choice([old[:-1], *(x for *_, x in fields if type(x) is type(old))])
    else:
        new = _integer(d, old) if isinstance(old, int) else d.choice([0, -1, math.nan, math.inf, 1e30])
    with contextlib.suppress(ValueError):  # The field cannot hold it.
        setattr(message, name, new) if at is None else getattr(message, name).__setitem__(at, new)
    return None


def onnx_model(seed, folder):
    d, path = Draw(seed), folder / "model.onnx"
    case = _original(d)
    write_onnx("export_onnx", path, case.graph)
    model = onnx.load(path)
    for _ in range(changes := d.choice([0, 1, 1, 1, 2, 3])):
        _change_proto(d, model)
    path.write_bytes(model.SerializeToString() if changes else _spliced(d, path.read_bytes()))
    try:
        b = webnn.MLGraphBuilder(_contexts[0])
        graph = b.build(webnn.onnx.load(path, b))
    except webnn.NotSupportedError:  # Then it is the engine that computes it.
        with webnn.onnx.InferenceSession(path, _contexts[1]) as session:
            session.run(None, {x.name: case.feeds.get(x.name) for x in session.get_inputs()})
        return "fallback"
    return _compare(d, graph, dict(case.feeds))


def opened(data):
    return repr(webnn.onnx.InferenceSession(data, _contexts[1]))


def forged(document, folder):
    """Run a saved graph whose input is [2, 2, 2]."""
    with (path := folder / "forged").open("wb") as stream:
        container.write(stream, {"graph": json.dumps(document)}, {})
    return repr(_contexts[1].compute(webnn.load(path, _contexts[1]), {"x": np.ones((2, 2, 2))}))
