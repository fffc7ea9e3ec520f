"""Random graphs, exported and run in Chromium, against the reference.

WEBNN_FUZZ_SEED names the first seed, to repeat a run. With `-s`, each test prints how its graphs ended.
"""

import collections
import os
import random
import re

import pytest
from browser_cases import KINDS, draw_case
from browser_runs import open_runner
from budget import LONG
from oracle import judge
from routes import computed

import webnn

QUICK = {"webnn": 30, "wasm": 5}  # Graphs of each kind.


@pytest.fixture(scope="module")
def runner():
    with open_runner() as runner:
        yield runner


def outcome(runner, case, limits, backend):
    """It raises for a wrong result, a crash, or any refusal but these."""
    expected = computed(case, runner.reference)
    try:
        actual = runner.run(case, runner.limits[limits], backend)
    except webnn.NotSupportedError:
        return "refused by the export"
    except webnn.OperationError as error:
        if backend != "webnn":
            raise
        if re.search("RangeError.* narrower type", str(error)):
            return "refused by run"
        if limits == "none" and re.search("TypeError.* Unsupported (data type|rank)", str(error)):
            return "refused by the browser"
        if any(x.op == "concat" and x.output.data_type == "uint64" for x in case.graph.nodes) and "'build'" in str(
            error
        ):
            return "refused by the browser"  # docs/browser.md lists it: Chromium has nothing else that moves uint64.
        raise
    return judge(case, actual, expected, "browser" if backend == "webnn" else "cpu")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backend", QUICK)
def test_random_graphs(runner, backend, kind):
    first = int(os.environ.get("WEBNN_FUZZ_SEED") or (random.randrange(10**9) if LONG else 0))
    counts, failures = collections.Counter(), []
    for seed in range(first, first + (LONG or QUICK[backend])):
        limits = ("browser", "none", "browser", "required")[seed % 4] if backend == "webnn" else "none"
        try:
            case = draw_case(runner.reference, kind, seed)
            counts[outcome(runner, case, limits, backend) if case else "invalid"] += 1
        except (AssertionError, webnn.Error) as error:
            failures.append(f"seed {seed}, with the limits {limits!r}: {error}")
            print(failures[-1].splitlines()[0], flush=True)
    print(f"\n{kind} on {backend}, from seed {first}: {dict(counts)}, and {len(failures)} failed")
    assert not failures, "\n\n".join(failures[:10])
    assert counts["close"] + counts["rounding"] > 0.6 * counts.total(), counts
