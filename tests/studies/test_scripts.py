"""Scripts that know nothing of us, choices of any shape, and reports in odd places."""

import json
import sys

import pytest

from tests.support.product import toy_study

ARGPARSE = """
import argparse
parser = argparse.ArgumentParser()
for flag, kind in (("--x", float), ("--seed", int), ("--tag", str)):
    parser.add_argument(flag, type=kind)
given = parser.parse_args()
for epoch in range(3):
    print(f"epoch {epoch}: accuracy={given.x + epoch}, seed {given.seed} {given.tag}")
"""


def script(code, *arguments, **task):
    return {"kind": "command", "command": [sys.executable, "-S", "-c", code, *arguments], **task}


def test_an_argparse_script_gets_its_values_and_its_prints_are_its_scores(workspace):
    pattern = r"accuracy=(\S+), seed (?P<given_seed>\d+)"
    task = script(
        ARGPARSE, "--x={x}", "--seed", "{seed}", "--tag", "{X}${x}", score_pattern=pattern
    )
    study, trials = workspace.run(toy_study(task=task, trials=2))
    for trial in trials:
        assert (trial.score, trial.metrics) == (trial.params["x"] + 2, {"given_seed": trial.seed})
    assert "{X}${x}" in workspace.local().log("toy", 0)
    assert "Did you mean {x}?" in " ".join(study.warnings)


@pytest.mark.parametrize(
    "choices", [[[64, 64], [256]], [None, 0.01, {"a": [1]}], [True, 1, False, 0, "0"]], ids=str
)
def test_the_trainer_gets_each_choice_as_it_was_written(workspace, choices):
    code = """
import json, os
print(json.dumps(json.load(open(os.environ["HPO_TRIAL"]))["params"]["x"]))
print('{"epoch": 1, "score": 1}')
"""
    first = {"enqueue": [{"x": each} for each in choices]}
    spec = toy_study(task=script(code), trials=len(choices), space={"x": {"choices": choices}})
    _, trials = workspace.run(spec | {"search": first})
    got = [workspace.local().log("toy", trial.number).splitlines()[1] for trial in trials]
    assert got == [json.dumps(each) for each in choices]
    assert [json.dumps(trial.params["x"]) for trial in trials] == got
    assert "\ue000" not in workspace.local().report("toy").partition("<script>")[0]
    assert "\ue000" not in workspace.hpo("trials", "toy", "--csv").stdout


def line(epoch, score):
    return json.dumps({"epoch": epoch, "score": score})


@pytest.mark.parametrize(
    ("printed", "score", "warning"),
    [
        (f"{line(0, 0.9)}\n{line(1, 0.2)}\n{line(2, 0.3)}", 0.9, None),
        (f"{line(1, 0.1)}\n{line(2, 0.3)}{line(2, 0.3)}\n", 0.3, None),
        ("\r33%|# | 1/3 [stats={'lr': 0.1}]" + line(1, 0.3), 0.3, None),
        (line(1, 0.1) + "\n{'epoch': 2, 'score': np.float64(0.5)}", 0.1, "double quotes"),
        (f"{line(1, 0.1)}\n{line(1.5, 0.5)}", 0.1, "whole numbers"),
        (f"{line(1, 0.2)}\n{line(1, 0.1)}", 0.1, "only the later one counts"),
    ],
)
def test_a_report_counts_or_is_warned_of(workspace, printed, score, warning):
    task = script("import sys; print(sys.argv[1])", printed)
    study, (trial,) = workspace.run(toy_study(task=task, trials=1, score="best"))
    assert (trial.state, trial.score) == ("complete", score)
    assert [warning in each for each in study.warnings] == [True] * bool(warning)
