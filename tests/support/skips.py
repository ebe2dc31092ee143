"""A pytest plugin that fails, in CI, any skip that is not listed here."""

import os

import pytest

ALLOWED = {
    "test_ranking_in_bf16_gives_up_almost_none_of_the_best_actions_value": "It needs AVX-512 BF16.",
    "test_real_exports_give_the_expected_bars": "The vendors' files are not ours to ship.",
    "test_optunas_lightgbm_callback_runs": "Its script lies beside the vendors' files.",
    "test_the_contract_and_whole_studies_on_a_real_cluster": "A network namespace needs root.",
    "test_a_gpu_that_fails_its_proof_costs_no_trial": "It needs a CPU-only torch.",
}


def _refuse_skip(report):
    name = report.nodeid.rpartition("::")[2].partition("[")[0]
    if report.skipped and os.environ.get("CI") and name not in ALLOWED:
        report.outcome = "failed"
        report.longrepr = f"CI allows only the skips in tests/support/skips.py: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
