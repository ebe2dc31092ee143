"""Exports a study's policy."""

import zipfile
from pathlib import Path
from typing import IO

from hpo.domain.errors import ConflictError
from hpo.domain.study import Study
from hpo.domain.trial import Trial
from hpo.service.context import Context
from hpo.store import queries
from trials.bars.hints import Hints
from trials.policy.folder import Manifest, export_files


def write_policy(context: Context, name: str, target: IO[bytes]) -> None:
    """As a zip archive of the exported folder's files."""
    with context.database.reading() as connection:
        study = queries.study(connection, name)
        if study.plan.spec.task.kind == "external":
            raise ConflictError(f"Outside workers trained {name!r}, so its policy is with them.")
        if study.tally.files_removed:
            raise ConflictError(
                f"The files of {name!r} were removed, as its sweep's `keep` asks. Use a newer run."
            )
        if study.policy_trial is None:
            raise ConflictError(
                f"The study {name!r} has no policy yet, since no trial has ended with a score. "
                "Let it run first."
            )
        trial = queries.trial(connection, study, *study.policy_trial)
    folder = context.home.study(study.uid).checkpoints(trial.role, trial.number)
    if not (folder / (trial.checkpoint or "")).exists():
        raise ConflictError(
            f"The policy of {name!r} is not under the home {context.home.path}. Set HPO_HOME to "
            "the home that it was trained with."
        )
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        if study.plan.spec.built_in:
            files = export_files(folder / str(trial.checkpoint), _manifest(study, trial))
            for member, content in files.items():
                archive.writestr(member, content)
        else:
            _add_folder(archive, folder)


def _add_folder(archive: zipfile.ZipFile, folder: Path) -> None:
    for path in sorted(folder.rglob("*")):
        # A link that leads out of the folder would hand a caller any file of the service's.
        if path.is_file() and path.resolve().is_relative_to(folder.resolve()):
            archive.write(path, path.relative_to(folder))


def _manifest(study: Study, trial: Trial) -> Manifest:
    plan = study.plan
    return Manifest(
        agent=plan.agent,
        study=study.name,
        trial=trial.number if trial.source is None else trial.source,
        params=trial.params,
        width=study.plan.training.width,
        market=plan.market.terms if plan.market else None,
        reading=plan.spec.task.hints if plan.spec.task.kind == "market" else Hints(),
        gym=plan.gym.terms if plan.gym else None,
        result=study.result.model_dump(mode="json") if study.result else None,
    )
