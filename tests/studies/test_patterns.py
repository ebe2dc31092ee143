"""What a score pattern reads from a script's lines."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trials.runners.command.ambiguity import AmbiguousError
from trials.runners.command.lines import ScorePattern

FORMATS = ["{}", "{!r}", "{:f}", "{:.4f}", "{:.0f}", "{:e}", "{:.2E}", "{:g}", "{:G}", "{:+.3f}"]
FORMATS += ["{: .3f}", "{:12.4f}", "{:<9.3g}", "{:010.2f}", "{:,.2f}", "{:_.1f}", "{:.1%}"]
WRAPPINGS = ["{}", "np.float64({})", "tensor({})", "[{}]"]
GROUPS = ["[0-9.]+", r"\d+\.\d+", r"\d+", r"\S+", r"[-\d.e]+", r"-?\d+(?:\.\d+)?", r"0\.\d{4}"]


def scores(pattern, *lines):
    reader = ScorePattern(pattern, "score")
    return [fields["score"] for line in lines for fields in reader.read(line)]


@settings(max_examples=2_000)
@given(
    number=st.floats(allow_subnormal=False),  # torch flushes those to zero in this process.
    form=st.sampled_from(FORMATS),
    wrapping=st.sampled_from(WRAPPINGS),
    group=st.sampled_from(GROUPS),
    before=st.sampled_from(["", "epoch 3/10 - ", "2026-01-02 03:04:05,678 INFO lr=1e-3, ", "\t"]),
    after=st.sampled_from(["", ", lr: 0.001", " - 12ms/step", ". Done", " (best 0.5)", "; info"]),
)
def test_any_float_in_any_usual_format_is_read_as_printed(
    number, form, wrapping, group, before, after
):
    printed = form.format(number)
    expected = float(re.sub(r"[,%]|0+(?=[ni])", "", printed))  # Even a NaN is padded with zeros.
    (found,) = scores(f"loss: ({group})", f"{before}loss: {wrapping.format(printed)}{after}")
    assert found == expected or (math.isnan(found) and math.isnan(expected))


@pytest.mark.parametrize(
    ("pattern", "line", "expected"),
    [
        (r"loss: ([0-9.]+), lr", "loss: -2e-05, lr: 0.1", [-2e-05]),
        (r"reward\D+([0-9.]+)", "reward = -3.5", [-3.5]),
        (r"loss\D*([0-9.]+)", "loss is -inf, lr 0.1", [-math.inf]),
        (r"loss.*([0-9]+)", "loss 1.25e-05", [1.25e-05]),
        (r"acc: 0\.(\d+)", "acc: 0.85", [0.85]),
        (r"^([0-9.]+)$", "-4", [-4]),
        (r"model-([0-9.]+)", "saved model-0.93", [0.93]),
        (r"^\d+,([0-9.]+)", "3,125.5", [125.5]),
        (r"loss.*?(\d+\.\d+)", "loss at epoch 3: 2e-05", [2e-05]),
        (r"loss.*?(\d+\.\d+)", "loss at epoch 3 follows", []),
        (r"inf time: ([0-9.]+)", "inf time: 1e-3", [1e-3]),
        (r"status: ([0-9.]+)", "status: info", []),
        (r"(?i)[(]SCORE[)] (\d+(\.\d+)?)", "(score) 1e3", [1000]),
        (r"score: (\S+)", "score: 45/50", ["45/50"]),
        (r"score: ([0-9.]+)", "score: 1 score: 2", [1, 2]),
    ],
)
def test_a_group_only_locates_the_number(pattern, line, expected):
    assert scores(pattern, line) == expected


def test_a_group_of_words_stays_one_and_a_metric_is_read_whole():
    reader = ScorePattern(r"(?P<part>val) step (?P<step>\d+): (?P<score>[0-9.]+)", "score")
    assert reader.read("val step 1,024: 5e-1") == [{"part": "val", "step": 1024, "score": 0.5}]
    assert reader.read("7 step 1: 0.5") == []


@pytest.mark.parametrize(
    "lines",
    [
        ["accuracy: 0.9 - val_accuracy: 0.7"],
        ["1/1 train accuracy: 0.9, held accuracy: 0.7"],
        ["top1_accuracy: 0.9", "top5_accuracy: 0.7"],
        ["accuracy: 0.9", "Val accuracy: 0.7"],
        ["rollout/accuracy: 0.9", "eval/accuracy: 0.7"],
        ["Train Epoch: 1 accuracy: 0.9", "Test set: Average accuracy: 0.7"],
        ["Epoch 3 accuracy: 0.9", "Test set: Average accuracy: 0.7"],
        ["[1] training's accuracy: 0.9 valid_1's accuracy: 0.7"],
        ["train_loss: 3 accuracy: 0.9", "test_loss: 3 accuracy: 0.7"],
        ["policy accuracy: 0.9", "value accuracy: 0.7"],
        ["accuracy: 0.9", "top-5 accuracy: 0.7"] * 2,
    ],
)
def test_two_figures_are_refused_with_a_pattern_that_reads_each(lines):
    with pytest.raises(AmbiguousError) as raised:
        scores("accuracy: ([0-9.]+)", *lines)
    assert all(line in str(raised.value) for line in lines)
    count = max(1, len(lines) // 2)
    advised = re.search("Use '(.*)' for one, or '(.*)' for the other", str(raised.value)).groups()
    assert [scores(each, *lines) for each in advised] == [[0.9] * count, [0.7] * count]


def test_one_figure_may_follow_other_words_from_line_to_line():
    lines = ["epoch 1 accuracy: 0.5", "[train] loss: 3 accuracy: 0.6", "Final accuracy: 0.7"]
    assert scores("accuracy: ([0-9.]+)", *lines) == [0.5, 0.6, 0.7]
    with pytest.raises(AmbiguousError, match="matches 2 numbers"):
        scores("([0-9.]+)", "3 0.5")


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        (r"Epoch \d+.*acc: (\S+)", ["Epoch 1 train acc: 0.9", "Epoch 1 val acc: 0.7"]),
        (r"\w*acc: (\S+)", ["acc: 0.9 val_acc: 0.7"]),
    ],
)
def test_a_wildcard_does_not_hide_a_second_figure(pattern, lines):
    with pytest.raises(AmbiguousError) as raised:
        scores(pattern, *lines)
    advised = re.search("Use '(.*)' for one, or '(.*)' for the other", str(raised.value)).groups()
    assert [scores(each, *lines) for each in advised] == [[0.9], [0.7]]


@pytest.mark.parametrize(
    ("pattern", "lines"),
    [
        (r"val acc (\S+)", ["epoch 0 train loss 3 val acc 1", "final: test acc 5 val acc 2"]),
        (r"val_acc: (\S+)", ["Before training: val_acc: 1", "Epoch 1: val_acc: 2"]),
        (r"acc: (\S+)", ["2s 9ms/step - acc: 1", "1s 800us/step - acc: 2"] * 3),
        (r"acc: (\S+)", ["val_loss: 3 acc: 1", "New best acc: 2"] * 3),
        (r"acc: (\S+)", ["untrained acc: 1", "epoch 1 acc: 2", "epoch 2 acc: 2"]),
    ],
)
def test_other_words_on_its_lines_do_not_make_one_figure_two(pattern, lines):
    assert len(scores(pattern, *lines)) == len(lines)
