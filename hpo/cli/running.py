"""Defines the commands that train: `run`, `retrain`, `train`, `worker` and `demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpo.cli.options import AcceptChanges, Name, Settings, StudyFile, Workers
from hpo.config.environment import MOST_WORKERS
from hpo.reporting import terminal

if TYPE_CHECKING:
    from hpo.controller.controller import Controller
    from hpo.schemas.documents import EpochDocument, StudyDocument

_DEMOS = {
    "demo-nasdaq": (
        "Twenty years of the NASDAQ Composite, daily. Real markets rarely give up an edge, and "
        "the point is to be told so."
    ),
    "demo-planted-basket": (
        "Fifty synthetic instruments, each with a trend too faint to show by itself. One policy "
        "trades them all, and together they hold an edge that it should find."
    ),
}


def leave_if(interrupted: object, settings: Settings) -> None:
    from hpo.service.following import INTERRUPTION

    if interrupted:
        terminal.note(
            "Interrupted. The service goes on with it." if settings.server else INTERRUPTION
        )
        raise typer.Exit(terminal.INTERRUPTED)


def _submit(settings: Settings, file: Path, accept_changes: bool = False) -> "StudyDocument":
    from hpo.service.studies import Studies

    if isinstance(studies := settings.studies, Studies):
        return studies.submit_file(file, to_run_here=True, accept_changes=accept_changes)
    return studies.submit_file(file, accept_changes=accept_changes)


def _run_to_end(settings: Settings, study: "StudyDocument", workers: int | None) -> "StudyDocument":
    from hpo.service import following, running
    from hpo.service.studies import Studies

    def start() -> "Controller | None":
        if not isinstance(studies, Studies):
            return None
        controller = running.start_study_controller(settings.context, workers, study.name)
        terminal.note(controller.placement(studies.stored(study.name).plan))
        return controller

    leave_if(following.run_to_end(studies := settings.studies, study, start), settings)
    terminal.note()
    return studies.study(study.name)


def _conclude(settings: Settings, study: "StudyDocument") -> None:
    from hpo.cli import views

    if not settings.json:
        views.print_study(study)
    else:
        terminal.print_json(study)
        if study.state != "finished":
            terminal.note(study.error or study.message or f"{study.name} is {study.state}.", "red")
    if study.state != "finished":
        raise typer.Exit(terminal.FAILED)


def run(
    settings: Settings,
    file: StudyFile,
    workers: Workers = None,
    accept_changes: AcceptChanges = False,
) -> None:
    """Run a study to its end. Run it again to resume it, or to extend it to a larger budget."""
    _conclude(settings, _run_to_end(settings, _submit(settings, file, accept_changes), workers))


def retrain(
    settings: Settings,
    study: Name,
    name: Annotated[str, typer.Option("--name", help="The new study's name.", show_default=False)],
    steps: Annotated[str, typer.Option(help="A number, or a multiple such as 10x.")] = "1x",
    seeds: Annotated[int, typer.Option(help="How many fresh seeds to train.")] = 10,
    epochs: Annotated[int | None, typer.Option(help="By default the study's.")] = None,
    defaults: Annotated[
        bool, typer.Option("--defaults", help="Also train the defaults, on the same seeds.")
    ] = False,
    workers: Workers = None,
    accept_changes: AcceptChanges = False,
) -> None:
    """Train a study's winner again, for longer or on more seeds. Run it again to resume it."""
    options = {"steps": steps, "seeds": seeds, "epochs": epochs, "defaults": defaults}
    queued = settings.studies.retrain(study, name, **options, accept_changes=accept_changes)
    _conclude(settings, _run_to_end(settings, queued, workers))


def train(settings: Settings, file: StudyFile) -> None:
    """Train one configuration (the defaults, and the values that the file fixes); store nothing."""
    from hpo.config.yaml_files import read_file
    from hpo.reporting.formatter import formatter_for
    from hpo.reporting.sentences import value_text
    from hpo.service.following import print_launch
    from hpo.service.planning import draft_study
    from hpo.service.train_once import take_device, train_defaults

    def on_epoch(epoch: "EpochDocument") -> None:
        own = epoch.model_dump(
            exclude={"epoch", "metrics"}, exclude_defaults=True, exclude_none=True
        )
        figures = (own | epoch.metrics).items()
        terminal.note(
            f"epoch {epoch.epoch}: " + ", ".join(f"{k} {value_text(v)}" for k, v in figures)
        )

    context = settings.context
    draft = draft_study(read_file(file, context.limits), context, file.resolve().parent)
    print_launch(formatter_for(draft.plan.kind.name), draft.plan.task.summary, draft.plan.warnings)
    device, where = take_device(draft.plan, context)
    terminal.note(where)
    trained = train_defaults(draft, device, on_epoch)
    if settings.json:
        terminal.print_json(trained)
    else:
        shown = {**trained, "epochs": len(trained["epochs"])}
        for key in ("score", "epochs", "steps", "updates", "seconds", "observation_size", "device"):
            if shown[key] is not None:
                terminal.say(f"{key}: {value_text(shown[key])}")
    if trained["reason"]:
        terminal.note(f"The trial failed ({trained['reason']}): {trained['detail']}.", "red")
        raise typer.Exit(terminal.FAILED)


def worker(
    settings: Settings,
    study: Name,
    command: Annotated[
        list[str], typer.Argument(help="After --, as in: -- python train.py --lr {lr}")
    ],
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=MOST_WORKERS, help="Runs at a time: one, or one for each GPU."),
    ] = None,
    accept_changes: AcceptChanges = False,
) -> None:
    """Train a study's runs on this machine with your own command, for the service at --server."""
    from hpo.client.trainers import OwnCommand
    from hpo.client.worker import StudyLine, work_on
    from hpo.schemas.errors import StudyFailedError

    with StudyLine(settings.server, None, study) as line:
        trainer = OwnCommand(command, brief := line.brief(terminal.note))
        try:
            caught = work_on(
                line, brief, trainer, workers, terminal.note, accept_changes=accept_changes
            )
        except StudyFailedError as error:
            terminal.note(str(error), "red")
            raise typer.Exit(terminal.FAILED) from None
    if caught:  # Kubernetes replaces only a worker that exits with an error.
        raise typer.Exit(128 + caught)


def demo(settings: Settings, workers: Workers = None) -> None:
    """Run two example studies, on real NASDAQ bars and on a basket with a planted edge."""
    from hpo.cli import views

    studies = []
    for place, (name, purpose) in enumerate(_DEMOS.items(), start=1):
        terminal.note(f"\nStudy {place} of {len(_DEMOS)}: {name}", "bold")
        terminal.note(purpose)
        terminal.note("Each trial trains one Rainbow agent; the weak ones are stopped early.")
        queued = _submit(settings, Path(__file__).with_name("demos") / f"{name}.yaml")
        studies.append(_run_to_end(settings, queued, workers))
        if not settings.json:
            views.print_study(studies[-1])
    if settings.json:
        terminal.print_json(studies)
    terminal.note(
        "\nWhat to type next (in a checkout, after `. .venv/bin/activate`):\n"
        "  hpo report demo-nasdaq -o report.html   the verdict and its charts, in one file\n"
        "  hpo trials demo-nasdaq                  every trial, and why it was stopped\n"
        "  hpo export demo-planted-basket -o DIR   the trained policy, to run with `hpo predict`\n"
        "  hpo data check YOUR.csv                 then name it in a study file, and `hpo run` that"
    )
    if any(study.state != "finished" for study in studies):
        raise typer.Exit(terminal.FAILED)
