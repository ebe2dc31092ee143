"""Two experiments never share a study, and one experiment always finds its own."""

import functools
import importlib
import os
import re
import subprocess
import sys
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
import torch

import hpo
from hpo.client import ConflictError
from hpo.storage.change import changing
from trials.runners.function.fingerprints import fingerprint, parts_of
from trials.runners.function.runner import Function

SPACE = {"x": {"low": 0.0, "high": 1.0}}
QUICK = {"workers": 1, "finalists": {"count": 0}, "progress": False}


def train(trial, target):
    return -abs(trial.params["x"] - target)


def closure(data):
    return lambda trial: data


class Scaled:
    def __init__(self, function, scale):
        functools.update_wrapper(self, function)
        self.scale = scale

    def __call__(self, trial):
        return self.scale * self.__wrapped__(trial, 0)


def defined(source, **names):
    exec(source, names := {"functools": functools, "torch": torch, "__name__": "__main__", **names})
    return names["f"]


def changes(one, other):
    before, after = (
        Function(fingerprint=fingerprint(f), identity=parts_of(f), suggests=False, directed=True)
        for f in (one, other)
    )
    return after.changes_since(before)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda n: functools.partial(train, target=n), "the argument target"),
        (closure, "the variable 'data'"),
        (lambda n: closure((np.sin, np.cos)[n - 1]), "the variable 'data'"),
        (lambda n: closure(re.compile("a" * n)), "the variable 'data'"),
        (lambda n: closure({n: 0}.keys()), "the variable 'data'"),
        (lambda n: closure(f"bars-20240102-090{n}.csv"), "the variable 'data'"),
        (lambda n: closure(n * torch.eye(3).to_sparse()), "the variable 'data'"),
        (lambda n: defined("f = lambda t: c['lr']", c={"lr": n}), "the variable \"c['lr']\""),
        (lambda n: defined(f"f = lambda t: f.k\nf.k = {n}"), "the function"),
        (lambda n: Scaled(train, n), "the function"),
        (lambda n: closure(np.r_[np.zeros(5_000), n, np.zeros(5_000)]), "the variable 'data'"),
        (lambda n: closure(pd.DataFrame({"a": ["x"], "b": [n]})), "the variable 'data'"),
        (
            lambda n: closure({"w": torch.full((2,), n, dtype=torch.bfloat16)}),
            "the variable 'data'",
        ),
        (lambda n: defined("f = lambda t: g()\ng = lambda: N", N=n), "the variable 'N'"),
        (
            lambda n: defined("f = lambda t: [a.lr for _ in t]", a=Namespace(lr=n)),
            "the variable 'a.lr'",
        ),
        (lambda n: defined(f"def f(t, k={n}): pass"), "the default arguments of 'f'"),
        (lambda n: defined(f"@torch.no_grad()\ndef f(t): return {n}"), "the code of 'f'"),
        (lambda n: defined(f"@functools.cache\ndef f(t): return {n}"), "the code of 'f'"),
        (
            lambda n: defined(f"class M:\n def m(s): return {n}\nf = lambda t: M()"),
            "the code of 'm'",
        ),
        (
            lambda n: defined(f"class M:\n def __call__(s, t): pass\nf = M(); f.n = {n}"),
            "the function",
        ),
    ],
)
def test_each_part_of_a_function_counts_and_is_named(make, named):
    assert changes(make(1), make(1)) == []
    assert named in changes(make(1), make(2))


def test_what_a_function_does_not_read_does_not_count():
    def made(n):
        source = f"def f(trial):\n 'Version {n}.'\n return trial.params, args.lr, config['lr']"
        settings = {"lr": 1, "trials": n}
        return defined(source, args=Namespace(**settings), config=settings, params=n)

    assert changes(made(1), made(2)) == []


def test_a_module_that_was_edited_but_not_reloaded_has_changed(tmp_path, monkeypatch):
    def parts(offset, rest=""):
        source = f"OFFSET = {offset}\ndef objective(trial):\n    return OFFSET\n{rest}"
        (tmp_path / "edited.py").write_text(source)
        return parts_of(importlib.import_module("edited").objective)

    monkeypatch.syspath_prepend(tmp_path)
    assert parts(1) == parts(1, "TRIALS = 50") != parts(2)


SCRIPT = """
import dataclasses, enum, logging, random, threading, time
import gymnasium, numpy as np, pandas as pd, torch
from trials.runners.function.fingerprints import parts_of

@dataclasses.dataclass
class Settings:
    names: frozenset = frozenset("abcdef")

torch.manual_seed(0)
HELD = [Settings(), enum.Enum("E", "a b").a, logging.getLogger("x"), np.random.default_rng()]
HELD += [random.Random(), threading.Lock(), {name: 1 for name in set("abcdef")}, object()]
HELD += [torch.nn.Linear(2, 2), pd.DataFrame({"a": ["x", "y"]}), gymnasium.make("CartPole-v1")]
HELD.append(HELD)
START, TICK, LOGS = time.time(), time.perf_counter(), time.strftime("runs/%Y%m%d-%H%M%S")

def objective(trial):
    import helper
    return trial in {"a", "b", "c"} and HELD, START, TICK, LOGS

print(parts_of(objective))
"""


def test_the_same_function_is_the_same_in_another_process(tmp_path):
    def parts(salt, helper):
        (tmp_path / "helper.py").write_text(helper)
        environment = os.environ | {"PYTHONHASHSEED": salt}
        return subprocess.check_output([sys.executable, "mine.py"], cwd=tmp_path, env=environment)

    (tmp_path / "mine.py").write_text(SCRIPT)
    assert parts("1", "") == parts("2", "") != parts("1", "LAYERS = 2")


def tune(target, **keys):
    return hpo.tune(functools.partial(train, target=target), SPACE, **QUICK | keys)


def test_other_data_under_one_name_is_refused_unless_it_is_accepted(here):
    tune(0.1, name="mine", n_trials=2)
    for trials in (2, 3):
        with pytest.raises(
            ConflictError, match=r"the argument target changed.*accept_changes=True"
        ):
            tune(0.9, name="mine", n_trials=trials)
    study = tune(0.9, name="mine", n_trials=3, accept_changes=True)
    assert len(study.trials) == 3 and "the argument target changed" in study.warnings[0]


def test_without_a_name_it_passes_over_anothers_unfinished_study_and_resumes_its_own(here):
    first = tune(0.1, n_trials=2).name
    with changing(here.context().database, first) as change:
        change.study.state, change.study.stage = "paused", "search"
    with pytest.warns(UserWarning, match=f"passed over '{first}'"):
        second = tune(0.9, n_trials=2)
    assert second.name != first and first in second.warnings[0]
    assert second.best.score == -abs(second.best.params["x"] - 0.9)
    assert tune(0.1, n_trials=2).name == first
