"""Prints studies, trials and sweeps for the terminal."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from hpo.reporting import sentences
from hpo.reporting.comparison import result_rows
from hpo.reporting.formatter import formatter_of, headline, result_sentences
from hpo.reporting.sentences import choice_text, listed_values, value_text
from hpo.reporting.terminal import console, note, print_table, say
from hpo.schemas.documents import (
    Bar,
    Best,
    Comparison,
    DataDocument,
    Result,
    StudyDocument,
    TrialDocument,
)
from hpo.schemas.sweeps import SweepDocument
from trials.rl.problem import problem_types

if TYPE_CHECKING:
    from hpo.service.doctor import Checkup

_LISTED_FRONT = 20
_LISTED_METRICS = 6
_LEAST_PARAMETERS, _PARAMETER_WIDTH, _OTHER_COLUMNS = 3, 18, 110


def _print_chosen(study: StudyDocument, chosen: Best | Result) -> None:
    say(listed_values(chosen.params), "dim")
    if chosen.metrics:
        say(f"Metrics {sentences.metrics_source(study)}: {listed_values(chosen.metrics)}", "dim")


def _print_front(study: StudyDocument) -> None:
    if rows := sentences.front_rows(study):
        say(f"The front has {sentences.counted(len(rows) - 1, 'trial')}, each on one seed:")
        print_table(
            rows[0], rows[1 : _LISTED_FRONT + 1] + [["…"]] * bool(rows[_LISTED_FRONT + 1 :])
        )


def _print_result(study: StudyDocument, result: Result) -> None:
    say(f"{headline(study)}.", "bold green" if result.verdict == "edge" else "bold")
    for sentence in result_sentences(study):
        say(sentence)
    for doubt in result.doubts:
        say(f"Doubt: {doubt}", "red")
    for warning in result.warnings:
        say(f"Warning: {warning}", "yellow")


def print_study(study: StudyDocument) -> None:
    say(f"{study.name}: {study.state}, after {sentences.duration(study.seconds)}", "bold")
    say(f"Trials: {sentences.trial_counts(study)}")
    for failure in study.failures:
        say(sentences.failure_sentence(failure), "red")
    best, result = study.best, study.result
    if best and not (result and result.retrains):
        say(f"Best in search: trial {best.number}, with {sentences.best_score(study)}")
    _print_front(study)
    if result:
        how = "on fresh seeds" if result.was_rerun else "by the search alone"
        say("Retrained:" if result.retrains else f"Winner {how}: trial {result.trial}")
        _print_chosen(study, result)
        say()
        _print_result(study, result)
    elif best:
        _print_chosen(study, best)
        say("That score is the best of many and was not checked on fresh seeds, so expect less.")
        if caveat := sentences.best_caveat(best):
            say(caveat, "yellow")
    for warning in study.warnings:
        say(f"Warning: {warning}", "yellow")
    if study.message:
        say(study.message, "yellow")
    if study.error:
        say(study.error, "red")


def print_studies(studies: list[StudyDocument]) -> None:
    if not studies:
        say("There are no studies yet. Try `hpo demo`, or `hpo run FILE`.")
        return
    print_table(
        ("name", "state", "result", "held-out score", "trials"),
        (
            (
                study.name,
                study.state,
                headline(study),
                sentences.held_out(study),
                sentences.trial_counts(study),
            )
            for study in studies
        ),
    )


def print_trials(trials: list[TrialDocument], study: StudyDocument) -> None:
    """Shows the parameters that vary most often, and the metrics that the user has asked for."""
    names = list(dict.fromkeys(name for trial in trials for name in trial.params))
    spelt = {n: [choice_text(t.params[n]) if n in t.params else "" for t in trials] for n in names}
    commonest = {name: max(Counter(values).values()) for name, values in spelt.items()}
    varied = [name for name in names if commonest[name] < len(trials)]
    fitting = max(_LEAST_PARAMETERS, (console().width - _OTHER_COLUMNS) // _PARAMETER_WIDTH)
    listed = sorted(varied, key=commonest.__getitem__)[:fitting]
    params = [name for name in varied if name in listed]
    reported = list(dict.fromkeys(name for trial in trials for name in trial.metrics))
    if study.settings["task"]["kind"] in problem_types():  # The rest are our own diagnostics.
        asked = {*study.settings.get("objectives", ()), *study.settings.get("constraints", ())}
        asked |= {run.env for trial in trials for run in trial.runs}
        reported = [name for name in reported if name in asked]
    metrics = reported[:_LISTED_METRICS]
    print_table(
        ("trial", "state", "score", *params, *metrics, "epochs", "seconds", "reason", "detail"),
        (
            (
                t.number,
                sentences.trial_state(study.state, t),
                value_text(t.score),
                *(spelt[name][at] for name in params),
                *(value_text(t.metrics.get(name)) for name in metrics),
                len(t.epochs),
                f"{t.seconds:.1f}",
                t.reason,
                t.detail or ("" if t.feasible else "outside the constraints"),
            )
            for at, t in enumerate(trials)
        ),
    )
    if rest := [name for name in varied if name not in params] + reported[_LISTED_METRICS:]:
        note(f"--csv and --json have {', '.join(rest)} too.")


def print_comparison(comparison: Comparison) -> None:
    def spelt(rows: dict[str, list[Any]]) -> dict[str, list[str]]:
        return {k: ["" if v is None else choice_text(v) for v in row] for k, row in rows.items()}

    names = [study.name for study in comparison.studies]
    for heading, rows in (
        ("", result_rows(comparison.studies)),
        ("settings that differ", spelt(comparison.differences)),
        ("winners' parameters that differ", spelt(comparison.params)),
    ):
        if rows:
            print_table((heading, *names), ((label, *row) for label, row in rows.items()))
            say()
    if not comparison.differences:
        say("Their settings are the same.")
    for warning in comparison.warnings:
        say(f"Warning: {warning}", "yellow")


def print_leaderboard(sweep: SweepDocument) -> None:
    say(f"{sweep.name}, run {sweep.run}: {sweep.state}", "bold")
    rows = []
    for study in sweep.studies:
        result = study.result
        test = result.test if result else None
        baseline = formatter_of(study).baseline(result) if result else None
        rows.append(
            (
                study.name,
                study.state,
                result.verdict if result else None,
                study.corrected_verdict,
                study.previous_verdict,
                sentences.with_interval(*test.headline, spelt="{:.2f}".format) if test else None,
                sentences.period(study) or None,
                None if baseline is None else f"{baseline:.2f}",
                value_text(result.validation.score) if result and result.was_rerun else None,
                value_text(study.best.score) if study.best else None,
            )
        )
    headings = {formatter_of(study).test_heading for study in sweep.studies}
    header = (
        "study",
        "state",
        "verdict",
        "corrected",
        "run before",
        headings.pop() if len(headings) == 1 else "test",
        "test period",
        "buy and hold",
        "fresh seeds",
        "search's best",
    )
    used = [at for at in range(len(header)) if any(row[at] is not None for row in rows)]
    print_table([header[at] for at in used], ([row[at] for at in used] for row in rows))
    if any(study.corrected_verdict for study in sweep.studies):
        say(sentences.CORRECTION, "dim")
    for warning in sentences.leaderboard_warnings(sweep.studies):
        say(warning, "yellow")
    for study in sweep.studies:
        if study.result and study.result.champion:
            say(f"{study.cell}: {sentences.champion_sentence(study.result.champion)}")
        if problem := study.error or (study.message if study.state == "paused" else None):
            say(f"{study.name}: {problem.splitlines()[0]}", "red")


def print_checkup(checkup: "Checkup") -> None:
    say(", ".join(f"{name} {found or 'not installed'}" for name, found in checkup.versions.items()))
    say(f"{checkup.cores} cores, {checkup.memory_bytes / 1e9:.0f} GB of memory")
    for label, finding in (("Database", checkup.database), ("Back end", checkup.backend)):
        say(f"{label}: {finding.detail}", None if finding.ok else "red")
    for device in checkup.devices:
        free = f" ({device.free_bytes / 1e9:.1f} GB free)" if device.free_bytes else ""
        say(f"{device.device}{free}: {device.detail}", "bold" if device.ok else "bold red")
        for check in device.checks:
            say(
                f"  {check.name}: captured {'agrees with' if check.agrees else 'DIFFERS from'} "
                f"eager; {check.captured_updates_a_second:,.0f} updates a second against "
                f"{check.eager_updates_a_second:,.0f}"
            )
            for step, why in check.not_captured.items():
                say(f"    {step} stays eager: {why}", "yellow")
    say("All is well." if checkup.ok else "Something above needs attention.", "bold")


def print_data(data: DataDocument) -> None:
    if data.instruments:
        listed = (
            (each.symbol, f"{each.bars:,}", each.start, each.end) for each in data.instruments
        )
        print_table(("instrument", "bars", "from", "to"), listed)
        say(f"\nA basket of {sentences.counted(len(data.instruments), 'instrument')}. The longest:")
    say(f"{data.bars:,} bars, {data.bars_per_year:,.1f} a year\n", "bold")
    rows = ((role, name, data.spellings.get(role)) for role, name in data.columns.items())
    print_table(("role", "column", "read as"), rows)
    say()
    first, last = (
        [[bar.time, *(f"{value:.10g}" for _, value in list(bar)[1:])] for bar in bars]
        for bars in (data.first_bars, data.last_bars)
    )
    print_table(list(Bar.model_fields), [*first, ["…"], *(row for row in last if row not in first)])
    say()
    spans = ((name, f"{each.bars:,}", each.start, each.end) for name, each in data.segments.items())
    print_table(("segment", "bars", "from", "to"), spans)
    for warning in (*data.warnings, *data.length_warnings):
        say(f"Warning: {warning}", "yellow")
