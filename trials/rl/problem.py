"""Trains, exports and loads policies for the kinds of task that our own agents learn."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

from trials.common.contract import Params, Report
from trials.common.task import KINDS, Output, Stopping, Task
from trials.rl.agents.registry import Sizes
from trials.rl.export.folder import MANIFEST, ExportedPolicy, Manifest, damaged, export_files
from trials.rl.work import Assignment, FinalTest


class Problem(Task):
    """Names the three parts of a kind that need torch, each as `module:name`."""

    uses_agent = True
    metrics: ClassVar[tuple[str, ...]] = ()
    """Its session reports these, so a study's objectives and constraints may name them."""
    session: ClassVar[str]
    """It makes a trial's `Session` from the task, the `Assignment` and the device."""
    final_test: ClassVar[str]
    """From the task, the `FinalTest` and `stopping`, it returns `test` and perhaps `curves`.

    Where the test names seeds to compare, it may add `compared`: the scores of the `winner` and of
    the `defaults`, the standard `error` that the data gives their difference, and `where` that was.
    """
    policy: ClassVar[str]
    """It makes an `ExportedPolicy` from its folder and its `Manifest`."""

    def sizes(self) -> Sizes:
        raise NotImplementedError

    def manifest_fields(self, params: Params, folder: Path, *, tested: bool) -> dict[str, Any]:
        """Returns what an exported policy needs. One of the keys must be the kind's name."""
        raise NotImplementedError

    def warm_up(self) -> None:
        for name in ("trials.rl.training", self.session):
            resolve_name(name)

    def test(self, work: FinalTest, stopping: Stopping) -> dict[str, Any]:
        from trials.rl.runtime import tune_process

        tune_process()
        return resolve_name(self.final_test)(self, work, stopping)

    def run(
        self, work: Assignment, checkpoint: str | None, stopping: Stopping, output: Output
    ) -> Iterator[Report]:
        from trials.rl.training import train

        return train(work, checkpoint, stopping, output)

    def export(self, seeds: Sequence[Path], manifest: Manifest, folder: Path) -> dict[str, bytes]:
        own = self.manifest_fields(manifest.params, folder, tested=manifest.result is not None)
        fields = dict.fromkeys(_agent_tasks()) | own
        return export_files(seeds, Manifest(**manifest.model_dump() | fields))


def _agent_tasks() -> dict[str, type[Problem]]:
    return {name: kind.task for name, kind in KINDS.items() if issubclass(kind.task, Problem)}


def kind_of(folder: Path, manifest: Manifest) -> str:
    named = [name for name in _agent_tasks() if manifest.section(name) is not None]
    if len(named) != 1:
        raise damaged(folder / MANIFEST, f"it needs exactly one of {' and '.join(_agent_tasks())}")
    return named[0]


def open_policy(folder: Path, manifest: Manifest) -> ExportedPolicy:
    return resolve_name(_agent_tasks()[kind_of(folder, manifest)].policy)(folder, manifest)
