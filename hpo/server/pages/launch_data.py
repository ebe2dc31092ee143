"""Takes the launch form's uploads, and reads its data as the study would."""

from pathlib import Path
from typing import Any, cast

from hpo.config.uploads import settings_of
from hpo.schemas.documents import DataDocument
from hpo.server.pages.datasets import Upload
from hpo.server.pages.launch_form import LaunchForm
from hpo.service import datasets
from hpo.service.context import Context
from hpo.service.planning import Planner
from trials.common.errors import InputError, shown
from trials.common.fields import validated
from trials.common.files import without_hash
from trials.market.io.builtin import BUILTIN
from trials.market.io.hints import Hints
from trials.market.sources import with_dataset_settings
from trials.market.spec import MarketSpec


def take_uploads(context: Context, form: LaunchForm) -> None:
    """Turns the form's uploads into datasets, and ticks them. Those that are refused stay held."""
    if not form.takes("dataset"):
        form.held = []
        return
    if files := form.files:
        new = [Upload.hold(context, each.file, each.filename or "") for each in files]
        names = {each.filename for each in new}  # A mended file takes the place of the refused one.
        form.held = [each for each in form.held if Upload.of_ticket(each).filename not in names]
        form.held += [each.ticket for each in new]
        if form.dataset and form.step == "launch":
            raise InputError(
                f"A file is uploaded, and the dataset {shown(form.dataset[0])} is ticked too. "
                "Untick one of them, or launch again to trade both as a basket."
            )
    task = _task(context, form)
    hints = validated(Hints, {key: task[key] for key in Hints.model_fields if key in task}, "task")
    symbols = task.get("symbols") and "all"
    for name in [each for each in form.uploaded if each in form.dataset]:
        if name not in BUILTIN and datasets.identity(context, name)[1] != settings_of(
            hints, symbols
        ):
            with cast(Path, datasets.source(context, name)).open("rb") as file:
                again = Upload.hold(context, file, without_hash(name))
            _tick(form, again.store(context, hints, symbols=symbols).name)
    for ticket in list(form.held):
        _tick(form, Upload.of_ticket(ticket).store(context, hints, symbols=symbols).name)
        form.held.remove(ticket)


def _tick(form: LaunchForm, name: str) -> None:
    """Ticks an upload, in place of an earlier one of the same file's name."""
    for listed in (form.dataset, form.uploaded):
        listed[:] = [*(each for each in listed if without_hash(each) != without_hash(name)), name]


def _task(context: Context, form: LaunchForm) -> dict[str, Any]:
    return dict(form.study_file(context.limits, with_table=False)["task"])


def reading(context: Context, form: LaunchForm) -> DataDocument | None:
    if not (form.takes("dataset") and form.dataset) or form.held:
        return None
    named = {"dataset": form.dataset if form.dataset[1:] else form.dataset[0]}
    given = validated(MarketSpec, _task(context, form) | named, "task")
    task = with_dataset_settings(given, Planner(context, None).origin)
    found = datasets.read(context, form.dataset, task)
    if given.symbol and given.symbol.lower() != without_hash(form.dataset[0]).lower():
        _require_instruments(context, form.dataset, task)
    return found


def _require_instruments(context: Context, named: list[str], task: MarketSpec) -> None:
    """Refuses a symbol for a file that names no instrument, and so would take any other too."""
    try:
        datasets.read(context, named, task.model_copy(update={"symbol": "NO-SUCH-SYMBOL"}))
    except InputError:
        return
    raise InputError(
        f"task.symbol is {shown(task.symbol)}, but the file names no instrument, so all its bars "
        "would be used. Remove the symbol, or choose a file that holds it."
    )
