"""The graphs of the web-platform-tests and the edge cases, on every device."""

import pytest
import wpt

from webnn._conformance import graphs


@pytest.mark.parametrize("case", wpt.cases("wpt/conformance") + wpt.cases("edge"))
def test_case(context, case):
    mismatches = graphs.check(context, graphs.build(context, case), case)
    assert not mismatches, "\n".join(f"{mismatch}: {mismatch.values}" for mismatch in mismatches)
