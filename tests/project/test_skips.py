import pytest

from tests.support import skips

LISTED = f"def {next(iter(skips.ALLOWED))}(): pytest.skip()"


@pytest.mark.parametrize(
    ("ci", "code", "outcome"),
    [
        ("true", "def test_other(): pytest.skip()", "failed"),
        ("true", "@pytest.mark.skip\ndef test_other(): pass", "errors"),
        ("true", "pytest.importorskip('absent')", "errors"),
        ("true", LISTED, "skipped"),
        ("", "def test_other(): pytest.skip()", "skipped"),
    ],
)
def test_ci_fails_a_skip_that_is_not_listed(pytester, monkeypatch, ci, code, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(f"import pytest\n{code}")
    pytester.runpytest_inprocess(plugins=[skips]).assert_outcomes(**{outcome: 1})
