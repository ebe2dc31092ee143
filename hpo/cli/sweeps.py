"""Defines the `sweep` and `schedule` commands."""

import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hpo.cli.inspecting import every
from hpo.cli.options import Settings, Workers
from hpo.cli.running import leave_if
from hpo.reporting import terminal

if TYPE_CHECKING:
    from hpo.client import Client
    from hpo.schemas.sweeps import Entry, ScheduleDocument, SweepDocument
    from hpo.sweeps.schedules import Local

Name = Annotated[
    str, typer.Argument(help="The sweep's or the schedule's name.", show_default=False)
]
SweepFile = Annotated[Path, typer.Argument(help="A sweep file: YAML or JSON.", show_default=False)]


class _SweepWatch:
    """Prints each study of one run as it ends."""

    def __init__(self, sweeps: "Local | Client", sweep: "SweepDocument") -> None:
        self._sweeps, self.sweep = sweeps, sweep
        self._read_at = 0.0

    def __call__(self) -> str | None:
        """Prints the newly ended studies. Returns the status line, or None once all stop."""
        from hpo.reporting.formatter import headline
        from hpo.service.following import status_line

        # A large leaderboard takes long to read, and the controller shares this thread.
        if time.monotonic() > self._read_at:
            before = {study.name for study in self._active()}
            self.sweep = self._sweeps.sweep(self.sweep.name, self.sweep.run)
            self._read_at = time.monotonic() + 0.02 * len(self.sweep.studies)
            ended = before - {study.name for study in self._active()}
            for study in self.sweep.studies:
                if study.name in ended:
                    result = headline(study) or study.error
                    terminal.note(
                        f"{study.name}: {study.state}" + (f". {result}" if result else "")
                    )
        if not (active := self._active()):
            return None
        done = f"{len(self.sweep.studies) - len(active)} of {len(self.sweep.studies)} studies ended"
        return " | ".join([done, *[status_line(s) for s in active if s.trials.running][:1]])

    def _active(self) -> "list[Entry]":
        return [study for study in self.sweep.studies if study.state in ("queued", "running")]


def _print_sweep(settings: Settings, sweep: "SweepDocument") -> None:
    from hpo.cli import views

    settings.show(sweep, views.print_leaderboard)


def run_sweep(
    settings: Settings,
    file: SweepFile,
    workers: Workers = None,
    force: Annotated[
        bool, typer.Option("--force", help="Accept bars that end earlier than they did.")
    ] = False,
) -> None:
    """Run a sweep to its end. Run it again to resume it or, with fresh bars, for its next run."""
    from hpo.service import following
    from hpo.service.running import start_sweep_controller
    from hpo.sweeps import endings

    service = settings.sweeps
    sweep = service.resume_sweep(service.submit_sweep_file(file, force=force).name)
    for warning in dict.fromkeys(
        (s.cell, w) for s in sweep.studies if s.data for w in s.data.warnings
    ):
        terminal.note("Warning: {}: {}".format(*warning), "yellow")
    watch = _SweepWatch(service, sweep)
    here = not settings.server
    controller = start_sweep_controller(settings.context, workers, sweep.name) if here else None
    with following.status_display() as show:
        interrupted = following.drive(watch, controller, show, following.INTERRUPTION)
    if here and interrupted:
        service.pause_sweep(sweep.name)  # This also pauses the studies not yet begun.
    leave_if(interrupted, settings)
    if here:
        endings.close_runs(settings.context)
        endings.deliver_webhooks(settings.context)
    _print_sweep(settings, watch.sweep)
    if any(study.state != "finished" for study in watch.sweep.studies):
        raise typer.Exit(terminal.FAILED)


def show_sweep(
    settings: Settings,
    name: Name,
    run: Annotated[int | None, typer.Option(min=1, help="By default the latest.")] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    page: Annotated[
        Path | None, typer.Option("--output", "-o", help="Also write a page with a plot.")
    ] = None,
) -> None:
    """Show a sweep's leaderboard. A schedule's runs are a sweep of its name."""
    from hpo.reporting.leaderboard import leaderboard_csv
    from hpo.service.saving import write_text

    sweep = settings.sweeps.sweep(name, run)
    if page:
        from hpo.reporting.page import render_leaderboard

        write_text(page, render_leaderboard(sweep))
    if csv and not settings.json:
        print(leaderboard_csv(sweep), end="")
    else:
        _print_sweep(settings, sweep)


def list_sweeps(settings: Settings) -> None:
    """List the latest run of each sweep."""
    found = every(settings.sweeps.sweeps)
    if settings.json:
        terminal.print_json(found)
        return
    rows = []
    for sweep in found:
        states = Counter(study.state for study in sweep.studies)
        rows.append(
            (sweep.name, sweep.run, sweep.state, ", ".join(f"{n} {s}" for s, n in states.items()))
        )
    terminal.print_table(("name", "run", "state", "studies"), rows)


def control_sweep(verb: str) -> Callable[[Settings, str], None]:
    def control(settings: Settings, name: Name) -> None:
        _print_sweep(settings, getattr(settings.sweeps, f"{verb}_sweep")(name))

    control.__doc__ = f"{verb.capitalize()} the unfinished studies of a sweep's latest run."
    return control


def delete_sweep(settings: Settings, name: Name) -> None:
    """Remove every run of a sweep, with its studies and their files."""
    settings.sweeps.delete_sweep(name)
    settings.show({"deleted": name}, f"Deleted {name}.")


def _print_schedules(schedules: "list[ScheduleDocument]") -> None:
    from datetime import datetime
    from zoneinfo import ZoneInfo

    def local(when: str | None, zone: str) -> str:
        return (
            f"{datetime.fromisoformat(when).astimezone(ZoneInfo(zone)):%a %Y-%m-%d %H:%M %Z}"
            if when
            else ""
        )

    terminal.print_table(
        ("name", "state", "cron", "time zone", "next firing", "last outcome"),
        (
            (s.name, s.state, s.cron, s.timezone, local(s.next_firing, s.timezone), s.last_outcome)
            for s in schedules
        ),
    )
    for schedule in schedules:
        for each in schedule.champions:
            reign = f"{each.study}, until {each.retires[:10]}"
            terminal.say(f"{schedule.name}: the champion of {each.cell} is {reign}.")


def _print_schedule(settings: Settings, schedule: "ScheduleDocument") -> None:
    terminal.print_json(schedule) if settings.json else _print_schedules([schedule])


def add_schedule(settings: Settings, file: SweepFile) -> None:
    """Put a sweep on its timetable, or change the one of that name. `hpo serve` fires it."""
    _print_schedule(settings, settings.sweeps.add_schedule_file(file))


def list_schedules(settings: Settings) -> None:
    """List the schedules, with the next firing and the last outcome of each."""
    settings.show(every(settings.sweeps.schedules), _print_schedules)


def pause_schedule(settings: Settings, name: Name) -> None:
    """Stop a schedule from firing."""
    _print_schedule(settings, settings.sweeps.pause_schedule(name))


def resume_schedule(settings: Settings, name: Name) -> None:
    """Let a schedule fire again, from its next time on."""
    _print_schedule(settings, settings.sweeps.resume_schedule(name))


def remove_schedule(settings: Settings, name: Name) -> None:
    """Remove a schedule. Its runs stay, as a sweep of the same name."""
    settings.sweeps.remove_schedule(name)
    settings.show({"removed": name}, f"Removed {name}.")


def trigger_schedule(
    settings: Settings,
    name: Name,
    force: Annotated[
        bool, typer.Option("--force", help="Search now, on the bars as they are.")
    ] = False,
) -> None:
    """Fire a schedule now, and print its champions' orders."""
    from hpo.reporting.sentences import champion_sentence, orders_sentence

    schedule = settings.sweeps.trigger_schedule(name, force=force)
    _print_schedule(settings, schedule)
    for given in () if settings.json else schedule.orders:
        for warning in given.warnings:
            terminal.note(f"Warning: {given.cell}: {warning}", "yellow")
        terminal.say(orders_sentence(given))
        if given.record:
            terminal.say(champion_sentence(given.record))
    for problem in schedule.firings[0].problems:
        terminal.note(f"Warning: {problem}", "yellow")
    if schedule.firings[0].outcome == "failed" or schedule.firings[0].problems:
        raise typer.Exit(terminal.FAILED)
