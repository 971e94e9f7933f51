"""A timing is that of the kernel, also where another process takes time slices of the GPU."""

import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rooftune.gemm.samples import median_and_spread


def test_time_slices_that_hit_most_samples_of_one_side_do_not_count():
    assert median_and_spread([900, 1241, 622, 1240, 1243, 620, 1238, 624, 1242]) == (622, pytest.approx(2 / 622))
    assert median_and_spread([900, 1241, 622, 1240]) == (622, 0)


def test_the_slow_samples_at_the_power_limit_and_the_noise_of_short_ones_count():
    assert median_and_spread([1, 1000, 1010, 1300, 1310, 1320])[0] == 1300
    assert median_and_spread([90, 2, 5, 5, 6])[0] == 5
    assert median_and_spread([0, 0, 0]) == (0, 0)


@given(st.lists(st.floats(1000, 1400), min_size=1), st.lists(st.floats(2200, 9000)), st.randoms())
def test_interruptions_leave_the_median_as_it_is(own, interrupted, pick):
    samples = pick.sample(own + interrupted, len(own + interrupted))
    assert median_and_spread([5.0, *samples])[0] == pytest.approx(statistics.median(own))
