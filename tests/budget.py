"""How many examples the fuzzers try: a few, always the same, or with WEBNN_FUZZ that many new ones for each test."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

LONG = int(os.environ.get("WEBNN_FUZZ") or 0)
# The generators draw from a seed, which is many times quicker. Hypothesis shrinks the lengths and switches beside it.
seeds = st.integers(0, 2**64)


def examples(quick):
    return settings(
        max_examples=LONG or quick,
        derandomize=not LONG,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
