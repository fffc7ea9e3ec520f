"""A traced function gives what the module would give now, however it reads the module and however that was changed."""

import array
import collections
import concurrent.futures
import copy
import cProfile
import dataclasses
import functools
import gc
import io
import logging
import operator
import pickle
import sys
import threading
import types
import weakref

import numpy as np
import pytest
from support import f32
from test_eager import default  # noqa: F401  (It is a fixture.)

import webnn
from webnn import nn

X = f32([1])


class Holder(nn.Module):
    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return x * self.scale

    def scaled(self, x):
        return x * self.scale

    @webnn.function
    def traced(self, x):
        return x * self.scale

    @property
    def same_scale(self):
        return self.scale


def check_follows(body, change, before=2, after=3):
    """Each kind of call sees the change, and traces once for it."""
    function = webnn.function(body)
    concrete = webnn.function(body).concrete(webnn.MLOperandDescriptor(["n"]))
    runs = function, function, concrete, concrete
    assert [float(run(X)) for run in runs] == [before] * 4
    change()
    assert ([float(run(X)) for run in runs], function.trace_count) == ([after] * 4, 2)


READS = {
    "call": lambda m, x: m.child(x),
    "forward": lambda m, x: m.child.forward(x),
    "method": lambda m, x: m.child.scaled(x),
    "unbound method": lambda m, x: Holder.scaled(m.child, x),
    "attribute": lambda m, x: x * m.child.scale,
    "property": lambda m, x: x * m.child.same_scale,
    "traced method": lambda m, x: m.child.traced(x),
    "function": lambda m, x: webnn.function(m.child)(x),
    "concrete function": lambda m, x: webnn.function(m.child).concrete(X)(x),
    "vars": lambda m, x: x * vars(m.child)["scale"],
    "copy": lambda m, x: copy.copy(m.child)(x),
    "deep copy": lambda m, x: copy.deepcopy(m).child(x),
    "pickle": lambda m, x: pickle.loads(pickle.dumps(m)).child(x),
    "temporary module": lambda m, x: nn.Sequential(m.child, nn.Identity())[:1](x),
}
WRITES = {
    "assignment": lambda m: setattr(m.child, "scale", 3),
    "vars": lambda m: vars(m.child).update(scale=3),
    "object.__setattr__": lambda m: object.__setattr__(m.child, "scale", 3),
    "another __dict__": lambda m: setattr(m.child, "__dict__", {"scale": 3}),
    "another child": lambda m: setattr(m, "child", Holder(scale=3)),
}


@pytest.mark.parametrize("read", READS)
def test_every_way_of_reading(read):
    for write in WRITES.values():
        module = Holder(child=Holder(scale=2))
        check_follows(functools.partial(READS[read], module), functools.partial(write, module))


def test_bound_methods_and_arguments():
    module = Holder(scale=2)
    by_argument = webnn.function(lambda m, x: x * m.scale)
    runs = webnn.function(module.scaled), module.traced, functools.partial(by_argument, module)
    for scale in (2, 3, 3.5):
        module.scale = scale
        assert [float(run(X)) for run in runs] == [scale] * 3


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: int


class Plain:
    def __init__(self, inner):
        self.inner = inner

    def times(self, x):
        return x * self.inner

    traced = webnn.function(times)


class Rich(Plain):
    forward = None


def reset(plain):
    plain.inner = 3


def thread_local():
    local = threading.local()
    local.inner = 2
    return local


def closure():
    scale = 2

    def get(new=None):
        nonlocal scale
        scale = new or scale
        return scale

    return get


def put(key, value=3):
    return lambda container: container.__setitem__(key, value)


def read_only_view():
    view = f32([2])[:]
    view.flags.writeable = False
    return view


def overwrite_by_dispatch(tensor):
    context = webnn.default_context()
    b = webnn.MLGraphBuilder(context)
    context.dispatch(b.build({"y": b.input("x", [1]) * 3}), {"x": webnn.tensor(X)}, {"y": tensor})


# How to make an attribute's value, read 2 from it, and change that to 3 in place.
CONTENTS = {
    "list": (lambda: [2], lambda v: v[0], put(0)),
    "append": (lambda: [0, 0], len, lambda v: v.append(0)),
    "dict": (lambda: {"a": 2}, lambda v: v["a"], put("a")),
    "new key": (dict, lambda v: v.get("a", 2), put("a")),
    "order": (lambda: collections.OrderedDict({2: 0, 3: 0}), lambda v: next(iter(v)), lambda v: v.move_to_end(2)),
    "set": (lambda: {2}, max, lambda v: v.add(3)),
    "deque": (lambda: collections.deque([2, 3]), lambda v: v[0], lambda v: v.rotate()),
    "nested": (lambda: ({"a": [[2]]},), lambda v: v[0]["a"][0][0], lambda v: put(0)(v[0]["a"][0])),
    "equal but other": (lambda: [0.0], lambda v: 2 + int(np.signbit(v[0])), put(0, -0.0)),
    "layer": (lambda: [Holder(scale=2)], lambda v: v[0].scale, put(0, Holder(scale=3))),
    "sequential": (lambda: nn.Sequential(Holder(scale=2)), lambda v: v[0].scale, lambda v: setattr(v[0], "scale", 3)),
    "parameter": (lambda: [nn.Parameter([1], value=[2])], lambda v: abs(v[0]), put(0, nn.Parameter([1], value=[3]))),
    "namespace": (lambda: types.SimpleNamespace(a=2), lambda v: v.a, lambda v: setattr(v, "a", 3)),
    "object": (lambda: Plain(Plain([2])), lambda v: v.inner.inner[0], lambda v: put(0)(v.inner.inner)),
    "slots": (lambda: Slotted(2), lambda v: v.scale, lambda v: setattr(v, "scale", 3)),
    "class": (lambda: type("Config", (), {"a": 2})(), lambda v: v.a, lambda v: setattr(type(v), "a", 3)),
    "closure": (closure, lambda v: v(), lambda v: v(3)),
    "bound method": (lambda: {"a": 2}.get, lambda v: v("a"), lambda v: put("a")(v.__self__)),
    "partial": (lambda: functools.partial(max, [2]), lambda v: v(), lambda v: v.args[0].append(3)),
    "function": (lambda: webnn.function(Plain(2).times), lambda v: v(X), lambda v: reset(v.__wrapped__.__self__)),
    "traced method": (lambda: Plain(2).traced, lambda v: v(X), lambda v: reset(v.__wrapped__.__self__)),
    "thread-local": (thread_local, lambda v: v.inner, reset),
    "another class": (lambda: Plain(2), lambda v: 2 + hasattr(v, "forward"), lambda v: setattr(v, "__class__", Rich)),
    "new field": (lambda: Plain(0), lambda v: getattr(v, "late", 2), lambda v: setattr(v, "late", 3)),
    "array": (lambda: f32([2]), lambda v: v, lambda v: v.fill(3)),
    "strided array": (lambda: np.full((3, 4), 2, "f4").T[::2], lambda v: v[1, 2:], put((1, 2))),
    "read-only view": (read_only_view, lambda v: v, lambda v: v.base.fill(3)),
    "array of objects": (lambda: np.array([{"a": 2}]), lambda v: v[0]["a"], lambda v: put("a")(v[0])),
    "buffer": (lambda: array.array("i", [2]), lambda v: v[0], put(0)),
    "tensor": (lambda: webnn.tensor([2.0]), lambda v: v, lambda v: webnn.default_context().write_tensor(v, [3])),
    "dispatch": (lambda: webnn.tensor([2.0]), lambda v: v, overwrite_by_dispatch),
}


@pytest.mark.parametrize("kind", CONTENTS)
def test_a_change_in_place_through_an_alias(kind):
    make, read, change = CONTENTS[kind]
    module = Holder(value=(alias := make()))
    check_follows(lambda x: x * read(module.value), lambda: change(alias))
    assert module.value is alias


def test_attributes_that_come_and_go():
    module = Holder()
    check_follows(lambda x: x * getattr(module, "late", 2), lambda: setattr(module, "late", 3))
    check_follows(lambda x: x * (3 - hasattr(module, "late")), lambda: delattr(module, "late"))


def test_changes_to_classes():
    class Base(Holder):
        scale = 2
        table = [2]  # noqa: RUF012

    class Derived(Base):
        pass

    module = Derived()
    check_follows(module, lambda: setattr(Base, "scale", 3))
    check_follows(lambda x: module(x * 0) + type(module).scale, lambda: setattr(Derived, "scale", 4), 3, 4)
    check_follows(lambda x: x * Derived().table[0], lambda: put(0)(Base.table))
    check_follows(module, lambda: setattr(module, "__class__", Base), 4, 3)
    check_follows(module, lambda: setattr(Base, "forward", lambda self, x: -x), 3, -1)


def test_a_method_that_reads_only_its_class():
    class Net(nn.Module):
        scale = 2

        def scaled(self, x):
            return x * type(self).scale

    check_follows(Net().scaled, lambda: setattr(Net, "scale", 3))


def test_modules_that_look_up_attributes_in_their_own_way():
    class Direct(Holder):
        def __getattribute__(self, name):
            return object.__getattribute__(self, name)

    class Forwarding(Holder):
        def __getattr__(self, name):
            return getattr(object.__getattribute__(self, "options"), name)

    direct, forwarding = Direct(scale=2), Forwarding(options=Slotted(2))
    check_follows(direct, lambda: setattr(direct, "scale", 3))
    check_follows(forwarding, lambda: setattr(forwarding.options, "scale", 3))


def test_another_forward_brings_its_own_defaults():
    module = Holder(forward=lambda x, by=2: x * by)
    function = webnn.function(module)
    assert float(function(X)) == 2
    module.forward = lambda x, by=3: x * by
    assert float(function(X)) == 3


class WithSlot(Holder):
    __slots__ = ("scale",)


@pytest.mark.parametrize("kind", [Holder, WithSlot])
@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_traced_module_is_on_its_own(kind, clone):
    module = kind(scale=2)
    module.traced(X)
    other = clone(module)
    check_follows(other, lambda: object.__setattr__(other, "scale", 3))
    other.scale = 4
    assert (float(module.traced(X)), module.traced.trace_count, vars(other).keys()) == (2, 1, vars(module).keys())


def test_assigning_the_same_object_reports_a_change_that_cannot_be_seen():
    module = Holder(numbers=iter([2, 2, 3, 3]))
    check_follows(lambda x: x * next(module.numbers), lambda: setattr(module, "numbers", module.numbers))


def test_what_a_trace_did_not_read_does_not_outdate_it():
    shared = nn.Parameter([1], value=[1])
    module = Holder(scale=2.5, options={"a": 0.5}, history=[], weight=shared, log=logging.getLogger(__name__))
    other = Holder(scale=1, weight=shared)
    function = webnn.function(lambda x: module.log.debug("") or module(x) * module.options["a"] * module.weight)
    for step in range(3):
        assert float(function(X)) == 1.25
        other.scale, module.options["a"] = step, float("0.5")
        vars(module).update(step=step, scale=float("2.5"))
        module.history.append(logging.getLogger(f"{__name__}.{step}"))
        other.traced(X), module(X), copy.deepcopy(module)
    assert function.trace_count == 1


class Busy(nn.Module):
    """It writes to itself in every way as it runs."""

    total = 0

    def __init__(self):
        self.calls, self.mask, self.masks, self.shapes = 0, None, {}, []
        self.child = Holder(shapes=self.shapes, parent=self)

    @functools.cached_property
    def one(self):
        return f32([1])

    @webnn.function
    def forward(self, x):
        self.calls += 1
        type(self).total += 1
        self.shapes.append(x.shape)
        self.latest = x
        if self.mask is None or self.mask.shape != x.shape:
            self.mask = np.ones(x.shape, np.float32)
        extra = self.masks.setdefault(x.shape, webnn.tensor(self.mask)) * min(len(self.child.parent.child.shapes), 1)
        return self.latest * self.mask * extra * (self.one if x.shape[0] == 3 else 1)


def test_a_module_that_writes_to_itself_is_traced_once_for_each_shape_and_is_freed():
    module = Busy()
    for size in [1, 2, 3] * 3:
        assert module(np.ones(size)).numpy().tolist() == [1] * size
    assert (module.calls, module.forward.trace_count) == (3, 3)
    module.mask[:] = 5
    assert module(np.ones(3)).numpy().tolist() == [5] * 3
    gone = weakref.ref(module), weakref.ref(module.forward.concrete(X).graph)
    del module
    gc.collect(), gc.collect()  # The module takes its traces with it, which have cycles of their own.
    assert [reference() for reference in gone] == [None, None]


def test_what_one_trace_writes_reaches_another():
    module = Holder(scale=2, calls=0)

    def counting(x):
        module.calls += 1
        return module(x)

    check_follows(counting, lambda: webnn.function(lambda x: setattr(module, "scale", 3) or -x)(X))


def test_an_assignment_by_another_thread_during_the_trace():
    module = Holder(scale=2)

    @webnn.function
    def function(x):
        y = module(x)
        (thread := threading.Thread(target=setattr, args=(module, "scale", 3))).start()
        thread.join()
        return y

    function(X)
    assert float(function(X)) == 3


def test_a_traced_module_is_freed_at_once_and_eager_reads_are_plain():
    module = Holder(scale=2)
    module.traced(X)
    with pytest.raises(AttributeError):
        Holder().traced(X)
    gone = weakref.ref(module)
    del module
    assert (gone(), nn.Module.__getattribute__) == (None, object.__getattribute__)


def test_constant_changes_are_logged_by_name(caplog):
    module = Holder(state=Plain(0))
    function = webnn.function(lambda x: x * module.state.inner)
    for module.state.inner in range(12):
        assert float(function(X)) == module.state.inner
    assert caplog.text.count("Holder.state.inner changed") == 1


def test_a_concrete_function_of_a_plain_object():
    plain = Plain(2)
    module = Holder(step=webnn.function(plain.times).concrete(X))
    check_follows(lambda x: x * module.step(X), lambda: reset(plain))


@pytest.mark.parametrize("weak", [weakref.proxy, weakref.ref])
def test_a_weak_reference_is_followed_and_stays_weak(weak):
    targets = [Plain(2)]
    module = Holder(target=weak(targets[0]))
    function = webnn.function(lambda x: x * (module.target() if weak is weakref.ref else module.target).inner)
    assert float(function(X)) == 2
    reset(targets[0])
    assert float(function(X)) == 3
    targets.clear()
    with pytest.raises((ReferenceError, AttributeError)):
        function(X)


def test_each_thread_sees_its_own_thread_local():
    module = Holder(local=thread_local())
    function = webnn.function(lambda x: x * getattr(module.local, "inner", 3))
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert [float(function(X)), float(pool.submit(function, X).result()), float(function(X))] == [2, 3, 2]


def test_patched_methods():
    class Mixin:
        def act(self, x):
            return x * 2

    class Helper:
        def __call__(self, x):
            return x * 2

    class Special(Helper):
        pass

    class Net(Mixin, Holder):
        def __getitem__(self, index):
            return 2

    module = Net(helper=Special())
    check_follows(lambda x: module.act(x), lambda: setattr(Mixin, "act", lambda self, x: x * 3))
    check_follows(lambda x: module.helper(x), lambda: setattr(Helper, "__call__", lambda self, x: x * 3))
    check_follows(lambda x: module.helper(x), lambda: setattr(Special, "__call__", lambda self, x: x * 4), 3, 4)
    check_follows(lambda x: module.act(x * 0) + module[0], lambda: setattr(Net, "__getitem__", lambda self, at: 3))


@dataclasses.dataclass
class Config:
    factor: int = 2
    events: list = dataclasses.field(default_factory=list)

    def act(self, x):
        return x * self.factor

    def handle(self):
        self.events.append(None)


class Delegating(Holder):
    def __getattr__(self, name):
        return getattr(self.config, name)


class Prefixing:
    def __init__(self, config):
        self.config = config

    def __getattr__(self, name):
        return getattr(self.config, "fac" + name)


def by_position(config):
    match config:
        case Config(first):
            return first


def on_a_thread(config):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: config.factor).result()


NAME, GET_FACTOR = "factor", operator.attrgetter("factor")
UNNAMED_READS = {
    "computed name": lambda m: getattr(m.config, NAME),
    "either name": lambda m: getattr(m.config, NAME if m else "other"),
    "computed by a call": lambda m: getattr(m.config, str(NAME), "other"),
    "computed in __getattr__": lambda m: Prefixing(m.config).tor,
    "vars": lambda m: vars(m.config)[NAME],
    "__dict__": lambda m: m.config.__dict__[NAME],
    "astuple": lambda m: dataclasses.astuple(m.config)[0],
    "copy": lambda m: copy.deepcopy(m.config).act(1),
    "comparison": lambda m: 3 - (m.config == Config()),
    "format": lambda m: int("{0.factor}".format(m.config)),  # noqa: UP030, UP032
    "global attrgetter": lambda m: GET_FACTOR(m.config),
    "held attrgetter": lambda m: m.getter(m.config),
    "match": lambda m: by_position(m.config),
    "thread": lambda m: on_a_thread(m.config),
}


@pytest.mark.parametrize("read", UNNAMED_READS)
def test_a_field_that_is_read_indirectly(read):
    module = Holder(config=Config(), getter=GET_FACTOR)
    check_follows(lambda x: x * UNNAMED_READS[read](module), lambda: setattr(module.config, NAME, 3))


def test_a_returned_dataclass_is_current():
    module = Holder(config=Config())
    function = webnn.function(lambda x: (-x, module.config))
    function(X)
    module.config.factor = 3
    assert function(X)[1].factor == 3


def test_a_profiler_is_left_in_place():
    module = Holder(config=Config())
    with cProfile.Profile():
        profile = sys.getprofile()
        check_follows(lambda x: module.config.act(x), lambda: setattr(module.config, NAME, 3))
        assert sys.getprofile() is profile


QUIET = logging.Logger("quiet")
QUIET.addHandler(logging.StreamHandler(io.StringIO()))
NAMED_READS = {
    "field": lambda m, x: x * m.config.factor,
    "bound method": lambda m, x: m.callback(x),
    "getattr with a constant": lambda m, x: x * getattr(m.config, "factor", None),
    "delegation": lambda m, x: x * m.factor,
    "NumPy and logging": lambda m, x: QUIET.error("") or x * np.sum([m.config.factor]).item(),
}


@pytest.mark.parametrize("read", NAMED_READS)
def test_unread_fields_do_not_outdate_a_trace(read):
    config = Config()
    module = Delegating(config=config, callback=config.act, history=[])
    function = webnn.function(functools.partial(NAMED_READS[read], module))
    for config.requests in range(3):
        assert float(function(X)) == 2
        config.handle()
        module.history.append(None)
    assert function.trace_count == 1
    config.factor = 3
    assert float(function(X)) == 3


def test_unread_class_attributes_are_neither_guarded_nor_walked():
    class Untouchable(set):
        def __iter__(self):
            raise AssertionError("it was walked")

    class Block(Holder):
        made, seen, vocabulary = 0, [], Untouchable()

        def __init__(self):
            self.scale = 2
            Block.made += 1
            Block.seen.append(None)

    function = webnn.function(Block())
    for _ in range(3):
        assert float(function(X)) == 2
        Block()
    assert function.trace_count == 1


@pytest.mark.parametrize("options", [{"scale": 2}, {}])
def test_a_write_beside_the_trace_s_own_is_a_change(options):
    module = Holder(options=dict(options))

    def noting(x):
        module.options["last_shape"] = x.shape
        return x * module.options.get("scale", 2)

    check_follows(noting, lambda: webnn.function(lambda x: put("scale")(module.options) or noting(x))(f32([1, 1])))


def test_another_function_overrides_a_lazy_default():
    module = Holder(scale=None)

    def lazy(x):
        module.scale = module.scale or 2
        return module(x)

    check_follows(lazy, lambda: webnn.function(lambda x: setattr(module, "scale", 3) or -x)(X))


def test_two_functions_that_share_a_counter_do_not_outdate_each_other():
    module = Holder(calls=0, shapes=[])

    def count(x):
        module.calls += 1
        module.shapes.append(x.shape)
        return x

    functions = [webnn.function(lambda x: -count(x)), webnn.function(lambda x: count(x) * 2)]
    assert [float(function(X)) for function in functions * 3] == [-1, 2] * 3
    assert module.calls == 2


REPORTS = {
    "a new attribute": lambda m: setattr(m, "version", 2),
    "an equal value": lambda m: setattr(m, "unread", 1),
    "a deletion": lambda m: delattr(m, "unread"),
    "a child's attribute": lambda m: setattr(m.child, "version", 2),
    "load_state_dict": lambda m: m.load_state_dict({}),
}


@pytest.mark.parametrize("report", REPORTS)
def test_assigning_or_loading_outdates_the_traces_that_used_a_module(report):
    hidden, module = [2], Holder(unread=1, child=Holder(scale=1))
    check_follows(lambda x: module.child(x) * hidden[0], lambda: put(0)(hidden) or REPORTS[report](module))


def test_an_assignment_to_an_attribute_that_another_thread_read():
    module = Holder(scale=1, factor=2)
    check_follows(lambda x: module(x) * on_a_thread(module), lambda: setattr(module, NAME, 3))


def test_replacing_a_layer_outdates_the_traces_that_used_its_parameters():
    layers = [Holder(scale=nn.Parameter([1], value=[2]))]
    module = Holder(layer=layers[0])

    def replace():
        module.layer = layers[0] = Holder(scale=3)

    check_follows(lambda x: layers[0](x), replace)
