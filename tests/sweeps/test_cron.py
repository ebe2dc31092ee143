from datetime import datetime

import pytest

from hpo.config.sweep_file import next_firing
from hpo.reporting.comparison import holm


@pytest.mark.parametrize(
    ("line", "after", "expected"),
    [
        ("0 2 * * 1-5", "2026-01-09T07:00:00Z", "2026-01-12T07:00:00Z"),
        ("30 1 * * *", "2026-11-01T06:10:00Z", "2026-11-02T06:30:00Z"),
        ("*/30 * * * *", "2026-11-01T05:45:00Z", "2026-11-01T06:00:00Z"),
    ],
)
def test_the_next_firing_in_new_york(line, after, expected):
    moments = [datetime.fromisoformat(each).timestamp() for each in (after, expected)]
    assert next_firing(line, "America/New_York", moments[0]) == moments[1]


def test_holms_correction_equals_statsmodels_and_counts_studies_without_a_result():
    from statsmodels.stats.multitest import multipletests

    p_values = [0.04, 0.001, 0.3, 0.012, 0.011]
    assert holm(p_values, 7) == pytest.approx(
        multipletests([*p_values, 1, 1], method="holm")[1][:5]
    )
