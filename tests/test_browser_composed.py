"""The decompositions of ONNX operators that WebNN lacks, in a real browser."""

import composed_cases as cases
import numpy as np
import pytest
from browser_runs import required_limits
from composed_cases import awkward
from export_support import chrome_with_webnn

import webnn

CASES = {
    "top_k": lambda: cases.top_k("n, 9", [awkward("f4", (30, 9))], 5),
    "sort": lambda: cases.top_k("2, n", [awkward("f4", (2, 200))], None, largest=0),
    "sort_int64": lambda: cases.top_k("n", [awkward("i8", 200)], None),
    "index_add": lambda: cases.index_add(),
    "scatter_max": lambda: cases.scatter_add("max"),
    "mask": lambda: cases.masked("values = Add(picked, rows)"),
    "rnn": lambda: cases.recurrent("RNN", "reverse"),
    "lstm": lambda: cases.recurrent("LSTM", "bidirectional"),
    "trigonometry": lambda: cases.trigonometry(cases.normal_floats(8), 4),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    with chrome_with_webnn() as chrome, chrome.tab(root) as tab:
        yield root, tab, chrome.limits()


@pytest.mark.parametrize("name", CASES)
def test_within_the_limits_that_the_spec_requires(site, name):
    """Those have no int64, so the sort of large integers gets this browser's own."""
    check(site, name, "webnn", limits=site[2] if "int64" in name else required_limits())


def test_the_fallback_puts_nan_in_its_place(site):
    check(site, "top_k", "wasm", fallback=True)


def check(site, name, backend, **options):
    (root, tab, _), case = site, CASES[name]()
    (path := root / f"{name}.onnx").write_bytes(case.model.SerializeToString())
    webnn.export_js(path, root / backend / name, **options)
    runs = [{key: x.view(np.uint8) if x.dtype == bool else x for key, x in feeds.items()} for feeds, _ in case.runs]
    results = tab.run_each(runs, f"/{backend}/{name}/model.mjs", backend=backend)
    case.check([[result[output.name] for output in case.model.graph.output] for result in results])
