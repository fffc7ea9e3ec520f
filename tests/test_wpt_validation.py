"""The builder calls of the web-platform-tests, and what each returns or throws."""

import pytest
import wpt

from webnn._conformance import calls


@pytest.mark.parametrize("case", wpt.cases("wpt/validation"))
def test_case(context, case):
    calls.replay(context, case)
