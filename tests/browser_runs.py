"""Running many exports in one tab, which is replaced when it fails."""

import contextlib
import itertools
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

from export_support import chrome_with_webnn
from routes import compiled

import webnn
from webnn._export import fallback
from webnn._export.limits import required_target
from webnn._operators.support import camel_case

_RUNS_IN_A_TAB = 250  # A page never unloads a module.
_RAM_DISK = "/dev/shm"  # On a real disk, syncing an export's files takes most of the time.


@contextlib.contextmanager
def open_runner():
    with (
        chrome_with_webnn() as chrome,
        webnn.create_context(device="reference") as reference,
        tempfile.TemporaryDirectory(dir=_RAM_DISK if os.access(_RAM_DISK, os.W_OK) else None) as root,
        Runner(chrome, reference, Path(root)) as runner,
    ):
        yield runner


def required_limits():
    """The limits that the spec requires, in the form of `opSupportLimits()`."""

    def listed(roles):
        return {
            camel_case(role): {"dataTypes": x.data_types, "rankRange": {"min": x.min_rank, "max": x.max_rank}}
            for role, x in roles.items()
        }

    target = required_target()
    return listed(target.tensors) | {camel_case(op): listed(item.roles) for op, item in target.operators.items()}


class Runner(contextlib.ExitStack):
    def __init__(self, chrome, reference, root):
        super().__init__()
        self.chrome, self.reference, self.root = chrome, reference, root
        self.limits = {"browser": chrome.limits(), "required": required_limits(), "none": None}
        self.tab, self.numbers = None, itertools.count(1)

    def run(self, case, limits, backend="webnn"):
        """The outputs. A refusal by the export is a `NotSupportedError`, and one by the browser an `OperationError`."""
        number = next(self.numbers)
        if self.tab is None or number % _RUNS_IN_A_TAB == 0:
            self.close()
            self.tab = self.enter_context(self.chrome.tab(self.root))
        # Exports with the fallback replace one another, which keeps the files of its engine.
        name = str(number) if backend == "webnn" else backend
        with mock.patch.object(fallback, "BUILDS", {"wasm": fallback.BUILDS["wasm"]}):  # The other is twice as large.
            graph = compiled(case, self.reference)
            webnn.export_js(graph, self.root / name, limits=limits, fallback=backend != "webnn")
        try:
            results = self.tab.run(case.feeds, f"/{name}/model.mjs?{number}", backend=backend)
        except webnn.OperationError as error:
            if "TypeError" not in str(error) and "RangeError" not in str(error):
                self.tab = None
            raise
        finally:
            if backend == "webnn":
                shutil.rmtree(self.root / name)
        return [results[name] for name in case.graph.outputs]
