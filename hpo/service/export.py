"""Exports a study's policy, and the rows of its test."""

import zipfile
from pathlib import Path
from typing import IO

from hpo.controller.outside import TOO_LARGE
from hpo.reporting.sentences import best_caveat
from hpo.reporting.tables import table_csv
from hpo.schemas.errors import ConflictError
from hpo.schemas.run import Run
from hpo.service.context import Context
from hpo.service.redaction import Redactor
from hpo.storage import queries
from hpo.storage.home import StudyFolder
from hpo.storage.study import Study
from trials.common.contract import TEST_ROWS
from trials.rl.export.folder import Manifest, folder_name


def write_policy(context: Context, name: str, target: IO[bytes]) -> None:
    """Writes the study's policy to `target`, as a zip archive of the exported folder's files."""
    with context.database.reading() as connection:
        study = queries.study(connection, name)
        if not study.plan.runner.keeps_files:
            raise ConflictError(
                f"No `hpo worker` has trained {name!r}, so any policy is with its outside workers."
            )
        Redactor(context, study).require_open(study, "policy")
        if study.progress.files_removed:
            raise ConflictError(
                f"The files of {name!r} were removed, as its sweep's `keep` asks. Use a newer run."
            )
        if not study.policy_runs:
            raise ConflictError(
                f"The study {name!r} has no policy yet, since no trial has ended with a score. "
                "Let it run first."
            )
        if len(study.policy_runs) < len(study.plan.suite):
            raise ConflictError(
                f"The study {name!r} has no policy yet, since no trial has finished every "
                "environment. Let it run for longer."
            )
        runs = {key: queries.run(connection, study, *key) for key in study.exported_runs}
    own = context.home.study(study.uid)
    saved = [own.saved(each) for each in runs.values()]
    if not all(map(own.is_intact, runs.values())):
        cure = f"Run `hpo resume {name}` to have it trained again"
        if study.state not in ("finished", "cancelled"):
            cure = "Let the study run to its end, which makes a whole one"
        if all(path.exists() for path in saved):
            raise ConflictError(f"The policy of {name!r} is damaged. {cure}.")
        raise ConflictError(
            f"The policy of {name!r} is not under the home {context.home.path}. {cure}, or set "
            "HPO_HOME to the home that it was trained with."
        )
    files = _files(study, own, [runs[key] for key in study.policy_runs], "")
    for run in (runs[key] for key in study.progress.seed_policies):
        files |= _files(study, own, [run], f"seeds/{run.seed}/")
    if not files and (why := study.progress.warnings.get(TOO_LARGE)):
        raise ConflictError(f"The service has no files of the winner of {name!r}. {why}")
    if not files:
        raise ConflictError(
            f"The winner of {name!r} saved no file, so there is nothing to export. Have its "
            "trainer save its model in the trial's checkpoint_dir. For its settings, run "
            f"`hpo params {name}`."
        )
    with zipfile.ZipFile(target, "w", strict_timestamps=False) as archive:
        for member, content in files.items():
            if isinstance(content, Path):
                archive.write(content, member)
            else:
                archive.writestr(member, content)


def _files(study: Study, own: StudyFolder, runs: list[Run], prefix: str) -> dict[str, bytes | Path]:
    """Names the files of the policy that these runs hold. A suite has a folder for each member."""
    files: dict[str, bytes | Path] = {}
    for env in sorted({run.env for run in runs}):
        seeds, suite = [run for run in runs if run.env == env], study.plan.suite
        runner, folder = (
            study.plan.members[env].runner,
            f"{folder_name(suite[env])}/" if suite else "",
        )
        made = runner.export(list(map(own.saved, seeds)), _manifest(study, seeds[0]), own.path)
        files |= {prefix + folder + member: content for member, content in made.items()}
    return files


def write_test_rows(context: Context, name: str, target: IO[bytes]) -> None:
    """Writes the rows that the study's test stored to `target`, as CSV."""
    import pandas as pd

    with context.database.reading() as connection:
        study = queries.study(connection, name)
    path = context.home.study(study.uid).run("test", study.progress.test or 0) / TEST_ROWS
    if not study.result or not path.is_file():
        raise ConflictError(
            f"The study {name!r} has no stored rows. A market study has them once it is tested, "
            "until its files are removed."
        )
    try:
        rows = pd.read_parquet(path)
    except (ValueError, OSError):
        raise ConflictError(
            f"The stored rows of {name!r} are damaged. Restore them from a backup, or run "
            "`hpo predict` with its policy."
        ) from None
    target.write(table_csv(rows).encode())


def _manifest(study: Study, trial: Run) -> Manifest:
    plan, leader = study.plan, study.progress.leader
    return Manifest(
        agent=plan.spec.agent,
        study=study.name,
        trial=trial.trial,
        params=plan.members[trial.env].applicable(trial.params),
        width=plan.training_of(trial.params).width,
        caveat=best_caveat(leader.described) if leader and not study.result else "",
        result=study.result.model_dump(mode="json") if study.result else None,
    )
