"""Boundaries between modules, beyond the layers that `make lint` checks with import-linter."""

import collections
import graphlib
import re
import textwrap
from pathlib import Path

import grimp
import mypy.build
import pytest
from mypy import nodes, types
from mypy.find_sources import create_source_list
from mypy.options import Options
from mypy.server.subexpr import get_subexpressions

import webnn

MOST_PRIVATE_USES = 15


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("webnn", exclude_type_checking_imports=True, cache_dir=None)


def test_no_cycle_passes_through_a_packages_init(imports):
    """import-linter compares only siblings, so it misses a file and its own `__init__` importing each other."""
    direct = {module: imports.find_modules_directly_imported_by(module) for module in imports.modules}
    assert len(list(graphlib.TopologicalSorter(direct).static_order())) == len(direct) > 200


def test_only_the_top_layers_use_the_lazy_public_names(imports):
    """Through `import webnn`, a module could reach any layer unnoticed."""
    users = set(map(package, imports.find_modules_that_directly_import("webnn")))
    assert users == {"webnn._cli", "webnn._conformance"}


def package(fullname):
    return ".".join(fullname.split(".")[:2])


def analyze(root):
    """The modules under `root`, and the type of each expression. Other libraries are left out, which is faster."""
    options = Options()
    options.export_types = options.preserve_asts = options.ignore_missing_imports = True
    options.incremental, options.python_executable = False, None
    sources = create_source_list([str(root)], options)
    result = mypy.build.build(sources, options)
    return [result.files[source.module] for source in sources], result.types


def definitions(modules):
    """For each name of an attribute, the packages whose classes define it."""
    found = collections.defaultdict(set)
    for module in modules:
        for kind in (symbol.node for symbol in module.names.values()):
            if isinstance(kind, nodes.TypeInfo) and kind.module_name == module.fullname and not kind.is_named_tuple:
                for name in kind.names:
                    found[name].add(package(module.fullname))
    return found


def owners(kind, name, defined):
    """The packages that define an attribute of this type. If the type does not tell, all that define the name."""
    match types.get_proper_type(kind):
        case types.UnionType(items=items):
            return set().union(*(owners(item, name, defined) for item in items))
        case types.TypeVarType(upper_bound=inner) | types.TypeType(item=inner):
            return owners(inner, name, defined)
        case types.FunctionLike() as constructor if constructor.is_type_obj():
            return owners(types.Instance(constructor.type_object(), []), name, defined)
        case types.NoneType() | types.TupleType():  # `_replace` and `_make` are public on a named tuple.
            return set()
        case types.Instance(type=info) if owner := info.get_containing_type_info(name):
            return {package(owner.module_name)} & defined[name]
    return defined[name]


def accesses(module):
    """Each `receiver.name` and `getattr(receiver, "name")`, except through `self`, `cls` or `super()`."""
    for expression in get_subexpressions(module):
        match expression:
            case (
                nodes.MemberExpr(expr=receiver, name=name)
                | nodes.CallExpr(
                    callee=nodes.NameExpr(name="getattr" | "hasattr" | "setattr"),
                    args=[receiver, nodes.StrExpr(value=name), *_],
                )
            ) if not (isinstance(receiver, nodes.NameExpr) and receiver.name in ("self", "cls")):
                yield expression.line, receiver, name


def private_uses(root):
    """Where a package uses a private name of another. A module such as `onnx._model` is not a name in this sense."""
    modules, inferred = analyze(root)
    defined, known, found = definitions(modules), {module.fullname for module in modules}, set()
    for module in modules:
        uses = []
        for line, receiver, name in accesses(module):
            if isinstance(source := getattr(receiver, "node", None), nodes.MypyFile):
                uses.append((line, name, {package(source.fullname)} if source.fullname in known else set()))
            else:
                uses.append((line, name, owners(inferred.get(receiver), name, defined)))
        for statement in (x for x in module.imports if isinstance(x, nodes.ImportFrom)):
            parents = (module.fullname + ".__init__" * module.is_package_init_file()).split(".")[: -statement.relative]
            source = ".".join(filter(None, [*parents, statement.id]))
            names = [name for name, _ in statement.names if source in known and f"{source}.{name}" not in known]
            uses += [(statement.line, name, {package(source)}) for name in names]
        for line, name, packages in uses:
            if re.match("_[^_]", name) and (others := packages - {package(module.fullname)}):
                found.add(f"{module.fullname}:{line}: {name} of {' or '.join(sorted(others))}")
    return sorted(found)


def test_few_private_names_cross_packages():
    uses = private_uses(Path(webnn.__file__).parent)
    assert len(uses) <= MOST_PRIVATE_USES, "\n".join([f"{len(uses)} uses of private names cross packages:", *uses])


def test_every_kind_of_private_use_is_found(tmp_path):
    sources = {
        "__init__": "",
        "low": """
            _secret = 1
            class Low:
                _both = _low = 1
        """,
        "high": """
            from typing import Any
            from . import low
            from .low import _secret
            class High(low.Low):
                _both = 2
                def f(self, own: "High", other: low.Low | None, unknown: Any) -> None:
                    print(self._low, super()._low, own._both)
                    print(other and other._both)
                    print(unknown._both)
                    print(getattr(other, "_low"))
                    print(low._secret)
                    print(low.Low._both)
        """,
    }
    (root := tmp_path / "example").mkdir()
    for name, text in sources.items():
        (root / f"{name}.py").write_text(textwrap.dedent(text))
    assert sorted(int(use.split(":")[1]) for use in private_uses(root)) == [4, 9, 10, 11, 12, 13]
