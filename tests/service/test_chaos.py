from tests.support.chaos import BLOWS, KILLS, run_chaos
from tests.support.product import toy_study, trainer


def test_a_night_of_faults_ends_as_a_quiet_one_does(on_both, request):
    postgres = request.getfixturevalue("postgres") if on_both.db else None
    on_both.configure(limits={"wait_seconds": 2})
    task = {"kind": "command", "command": trainer("careful", 0.05)}
    more = {"finalists": {"count": 1, "seeds": 2}}
    specs = [toy_study(f"chaos-{n}", task, 14, search={"seed": n}, **more) for n in range(2)]
    blows = BLOWS if postgres else [*KILLS, "truncate a file"]
    landed, trials = run_chaos(on_both, postgres, specs, blows, longest=2)
    assert landed.total() >= len(blows) - 1 and any(trial.attempts > 1 for trial in trials)
