"""Defines the commands that hand over a result: its settings, curves, report and policy."""

import io
import shlex
from contextlib import suppress
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import Annotated

import typer

from hpo.cli.options import Columns, DateFormat, Decimal, Encoding, Name, Settings, Symbol, Timezone
from hpo.reporting import terminal
from hpo.schemas.errors import NotFoundError
from hpo.service.saving import export_policy, write_text, writing
from trials.common.errors import InputError, shown
from trials.common.plugins import require_extra


def params(settings: Settings, name: Name) -> None:
    """Print the winner's exact parameters, to paste under `space` in a study file."""
    from hpo.config.yaml_files import as_yaml

    studies = settings.studies
    exact, study = studies.params(name, as_space=not settings.json), studies.study(name)
    assert study.best is not None
    number = study.result.trial if study.result else study.best.number
    whose = "The winner is" if study.result else "There is no winner on fresh seeds. The best is"
    if not (study.result and study.result.retrains):
        seed = studies.trial(name, number).seed
        terminal.note(f"{whose} trial {number}, which `search.seed: {seed}` repeats.")
    settings.show(exact, lambda _: print(as_yaml(exact), end=""))


def curves(
    settings: Settings,
    name: Name,
    trial: Annotated[int | None, typer.Option(min=0, help="Another finalist's number.")] = None,
) -> None:
    """Print the curves of the winner's fresh seeds, as CSV with env, seed, step and score."""
    from hpo.reporting.curves import parsed_rows

    text = settings.studies.curves(name, trial)
    settings.show(parsed_rows(text), lambda _: print(text, end=""))


def report(
    settings: Settings,
    name: Name,
    path: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default NAME.html.")
    ] = None,
    rows: Annotated[
        Path | None, typer.Option(help="Also write a market's test to this CSV file, bar by bar.")
    ] = None,
) -> None:
    """Write a study's report: one HTML file that works offline."""
    page = settings.studies.report(name)
    if rows:
        settings.studies.write_test_rows(name, table := io.BytesIO())
        write_text(rows, table.getvalue().decode())
        terminal.note(f"Wrote {rows}")
    path = path or Path(f"{name}.html")
    write_text(path, page)
    settings.show({"path": str(path)}, f"Wrote {path}")


def tensorboard(
    settings: Settings,
    name: Name,
    folder: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default tensorboard/NAME.")
    ] = None,
) -> None:
    """Write a study's curves for TensorBoard, with a run for each trial and each fresh seed."""
    from hpo.reporting.curves import parsed_rows
    from hpo.reporting.sentences import counted, first_objective

    require_extra("`hpo tensorboard`", "tensorboard", "tensorboard")
    from hpo.reporting.tensorboard import write_runs, write_seeds

    study, trials = settings.studies.study(name), list(settings.studies.trials(name))
    folder = folder or Path("tensorboard", study.name)
    with writing(folder):
        write_runs(trials, first_objective(study), folder)
        for finalist in study.result.finalists if study.result else ():
            with suppress(NotFoundError):  # None of its seeds has a curve.
                rows = parsed_rows(settings.studies.curves(name, finalist.trial))
                write_seeds(rows, folder / f"finalist-{finalist.trial:04}")
    command = shlex.join(["tensorboard", "--logdir", str(folder)])
    said = f"Wrote {counted(len(trials), 'trial')}. Open them with: {command}"
    settings.show({"path": str(folder), "trials": len(trials)}, said)


def export(
    settings: Settings,
    name: Name,
    folder: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    onnx: Annotated[bool, typer.Option("--onnx", help="Also write policy.onnx.")] = False,
) -> None:
    """Write a study's policy, with all that is needed to run it on another machine."""
    from hpo.reporting.formatter import formatter_of, headline
    from hpo.reporting.sentences import best_caveat

    study = settings.studies.study(name)
    files = export_policy(settings.studies, study, folder, onnx=onnx)
    caveat = best_caveat(study.best) if study.best and not study.result else ""
    if caveat:
        terminal.note(f"Warning: {caveat}", "yellow")
    if settings.json:
        terminal.print_json({"path": str(folder), "files": files})
        return
    claim = headline(study) or "It is a search trial's policy, neither rerun nor tested"
    terminal.say(f"Wrote {len(files)} files to {folder}. {claim}.")
    for sentence in formatter_of(study).export_sentences(study):
        terminal.say(sentence)


def play(
    settings: Settings,
    folder: Annotated[Path, typer.Argument(help="A folder that `hpo export` wrote.")],
    path: Annotated[Path, typer.Option("--output", "-o", help="A .gif or an .mp4 file.")],
    episodes: Annotated[int, typer.Option(min=1, max=100, help="How many to record.")] = 1,
    seed: Annotated[int, typer.Option(min=0, max=2**31, help="The first episode's.")] = 0,
) -> None:
    """Record an exported policy as it plays its Gymnasium environment."""
    from trials import load_policy

    policy = load_policy(folder)
    with writing(path):
        returns = policy.record(path, episodes=episodes, seed=seed)
    from hpo.reporting.sentences import scores_text

    said = f"Wrote {path}. It scored {scores_text(returns)}."
    settings.show({"path": str(path), "returns": returns}, said)


def predict(
    settings: Settings,
    folder: Annotated[Path, typer.Argument(help="A folder that `hpo export` wrote.")],
    bars: Annotated[
        list[Path], typer.Argument(help="A file of bars, or a basket's files or folder.")
    ],
    path: Annotated[
        Path | None, typer.Option("--output", "-o", help="A CSV file, with a row for each bar.")
    ] = None,
    start: Annotated[str | None, typer.Option(help="Stay flat until this time.")] = None,
    position: Annotated[
        float | None, typer.Option(help="What you hold now, as a signed multiple of equity.")
    ] = None,
    positions: Annotated[
        Path | None, typer.Option(help="What you hold of a basket: a CSV file of symbol,position.")
    ] = None,
    equity: Annotated[
        float | None, typer.Option(help="The account's equity, for orders in whole lots.")
    ] = None,
    contracts: Annotated[
        Path | None, typer.Option(help="A CSV file of symbol,multiplier and perhaps lot.")
    ] = None,
    features: Annotated[
        list[str] | None,
        typer.Option(
            "--feature", help="NAME=FILE, for a feature from its own file; may be repeated."
        ),
    ] = None,
    columns: Columns = None,
    date_format: DateFormat = None,
    timezone: Timezone = None,
    symbol: Symbol = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Run an exported policy over fresh bars, and say what orders it would place now."""
    from hpo.config.uploads import hints_from
    from hpo.reporting.formatter import formatter_for
    from hpo.reporting.tables import table_csv
    from hpo.schemas.documents import Result
    from trials.common.fields import validated
    from trials.rl.export.folder import read_manifest
    from trials.rl.problem import kind_of, open_policy

    manifest = read_manifest(folder)
    given = hints_from(
        columns,
        date_format=date_format,
        timezone=timezone,
        symbol=symbol,
        decimal=decimal,
        encoding=encoding,
    )
    manifest.reading |= given.model_dump(exclude_defaults=True)
    result = manifest.result and validated(Result, manifest.result, f"{folder}: result")
    files = {name: Path(file) for name, _, file in (each.partition("=") for each in features or ())}
    if not all("=" in each for each in features or ()):
        raise InputError(f"--feature is {shown(features)}. Write NAME=FILE, as in vix=vix.csv.")
    if path and path.exists():
        _refuse_to_overwrite(path, [*bars, *files.values(), *filter(None, [positions, contracts])])
    from trials.rl.runtime import tune_process

    policy = open_policy(folder, manifest)
    tune_process()
    prediction = policy.predict(
        bars,
        start=start,
        position=position,
        positions=positions,
        features=files,
        equity=equity,
        contracts=contracts,
    )
    prediction.warnings.extend(filter(None, [manifest.caveat]))
    if path:
        write_text(path, table_csv(prediction.table))
    for warning in prediction.warnings:
        terminal.note(f"Warning: {warning}", "yellow")
    say = terminal.note if settings.json else terminal.say
    said = formatter_for(kind_of(folder, manifest)).prediction_sentences(prediction, result or None)
    for sentence, style in zip_longest(said, (None, "bold")[: len(said)]):
        say(sentence, style)
    if settings.json:
        terminal.print_json(
            {
                "path": str(path) if path else None,
                "bars": len(prediction.table),
                "start": prediction.start,
                "sharpe": prediction.sharpe,
                "searched_bars": prediction.searched_bars,
                "unseen_sharpe": prediction.unseen_sharpe,
                "history_bars": prediction.history_bars,
                "order": prediction.order and asdict(prediction.order),
                "orders": [asdict(order) for order in prediction.orders],
                "rounding_loss": prediction.rounding_loss,
                "verdict": result.verdict if result else None,
                "doubts": result.doubts if result else [],
                "warnings": prediction.warnings,
            }
        )


def _refuse_to_overwrite(path: Path, inputs: list[Path]) -> None:
    for read in filter(Path.exists, inputs):
        if read.samefile(path.parent if read.is_dir() else path):
            what = "in the folder of bars" if read.is_dir() else "a file that it reads"
            raise InputError(f"-o is {str(path)!r}, which is {what}. Choose another path.")
