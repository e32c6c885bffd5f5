import numpy as np
import pytest

from helpers.workflow.preparation.prepared_model import find_peaks

NESTED = """g (float[2] x, int64 n, bool flag) => (float[2] y, float[k, 2] seen) <float[1] big = {100}> {
    y, seen = Loop(n, "", x) <body = b (int64 i, bool go, float[2] v) => (bool on, float[2] w, float[2] s) {
        on = Identity(go)
        s = Identity(x)
        w = If(flag) <then_branch = t () => (float[2] up) { [grow] up = Mul(v, big) },
                      else_branch = e () => (float[2] r) { m = Neg(v) [root] r = Sqrt(m) }>
    }>
}"""


@pytest.mark.parametrize(
    ("iterations", "flag", "overflowing", "first_nan"),
    [(0, True, {}, False), (2, True, {}, False), (3, True, {"grow": 2e6}, False), (1, False, {}, True)],
)
def test_peaks_are_found_in_a_branch_in_a_loop(graph, iterations, flag, overflowing, first_nan):
    sample = {"x": np.float32([1, 2]), "n": np.array(iterations), "flag": np.array(flag)}
    peaks = find_peaks(graph(NESTED), [sample])
    assert (peaks.overflowing, bool(peaks.first_nan)) == (overflowing, first_nan)
