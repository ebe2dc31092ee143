"""How values get into a trainer's command, and stay data in a shell."""

import subprocess

import pytest

from hpo.service.planning import draft_study
from tests.support.product import toy_study
from trials.common.errors import InputError
from trials.runners.command.placeholders import filled

WORDS = ["$(echo RAN)", "`echo RAN`", "a  b", "it's", 'say "x"', "*", "a\\", "x\nEND\necho RAN", ""]
SCRIPTS = [
    "printf '[%s]' {w}",
    'printf %s "[{w}]"',
    "printf %s '[{w}]'",
    "# Don't mind this.\nprintf '[%s]' {w} # it's done",
    """printf %s "$(printf '[%s]' {w})" """,
    """printf %s "$(printf %s "[{w}]")" """,
    "f() { printf '[%s]' {w}; }; f other",
    "cat <<END\n[{w}]\nEND",
    "cat <<-'END'\n\t[{w}]\n\tEND",
    "cat <<END >/dev/null\nit's\nEND\nprintf '[%s]' {w}",
    "n=$((1 << 2)); printf '[%s]' {w}",
]


def printed(command, **values):
    return subprocess.check_output(filled(command, values), text=True).removesuffix("\n")


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("script", SCRIPTS)
def test_a_value_is_one_word_of_text_wherever_it_stands(shell, script):
    assert [printed([shell, "-c", script], w=each) for each in WORDS] == [f"[{w}]" for w in WORDS]


@pytest.mark.parametrize(
    "start",
    ["bash -ce", "bash -e -c", "bash -c -e", "/bin/bash -euo pipefail -c", "env -i sh -c --"],
)
def test_the_script_is_found_behind_any_options_and_keeps_its_own_arguments(start):
    command = [*start.split(), 'printf "[%s]" {w} "$0" "$@"', "name", "{w}"]
    assert printed(command, w="$(echo RAN) b") == "[$(echo RAN) b][name][$(echo RAN) b]"
    assert "RAN" not in next(word for word in filled(command, {"w": "$(RAN)"}) if "printf" in word)


def test_a_quoted_document_stays_literal_and_numbers_work_in_sums():
    script = "cat <<'END'\n$HOME `a` \\$ {w} ${w} {other}\nEND\necho $(({n} * 2))"
    assert printed(["sh", "-c", script], w="a b", n=4) == "$HOME `a` \\$ a b ${w} {other}\n8"


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-c", "echo $(( ({x}) + 1))"],
        ["bash", "-c", "[[ {x} -gt 1 ]]"],
        ["env", "su", "-c", "{x}"],
    ],
)
def test_a_place_that_would_run_a_value_is_refused_beforehand(workspace, command):
    space = {"x": {"choices": ["1", "a[$(echo RAN)]"]}}
    spec = toy_study(task={"kind": "command", "command": command}, space=space)
    with pytest.raises(InputError, match=r"space\.x does not fit the command: .*RAN"):
        draft_study(spec, workspace.context(), workspace.folder)


def test_a_list_is_spread_only_where_it_is_asked_for():
    values = {"l": [8, "a b"], "none": []}
    command = ["t", "{l...}", "--l={l...}", "{l}", "{none...}"]
    assert filled(command, values) == ["t", "8", "a b", "--l=8", "--l=a b", '[8, "a b"]']
    assert printed(["sh", "-c", "printf '[%s]' {l...} {none...}"], **values) == "[8][a b]"
    assert printed(["sh", "-c", "printf '[%s]' -l={l...}"], **values) == "[-l=8][-l=a b]"
    assert filled(["t", "--dataset", "fish", "{l}"], values)[-1] == '[8, "a b"]'


@pytest.mark.parametrize(("other", "words"), [("--augment", 0), ("tag", 1)])
def test_an_empty_choice_is_left_out_among_switches_alone(workspace, other, words):
    task = {"kind": "command", "command": ["sh", "-c", 'echo "n=$#"', "sh", "{x}"]}
    task["score_pattern"] = r"n=(\d+)"
    _, trials = workspace.run(toy_study(task=task, trials=2, space={"x": {"choices": [other, ""]}}))
    assert {t.params["x"]: t.score for t in trials} == {other: 1, "": words}
    replay = workspace.write(workspace.local().replay("toy", 1))
    assert workspace.json("train", replay)["score"] == words
