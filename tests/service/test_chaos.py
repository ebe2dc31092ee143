from tests.support.chaos import run_chaos


def test_killing_processes_and_the_database_loses_nothing(on_both, request):
    postgres = request.getfixturevalue("postgres") if on_both.db else None
    _, trials = run_chaos(
        on_both, postgres, studies=3, trials=20, kills=8, restarts=int(bool(postgres)), pause=0.15
    )
    assert sum(trial.attempts > 1 for trial in trials) >= 2
