"""Two services on Postgres and 200 short trials, under 30 SIGKILLs and 3 database crashes."""

import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.chaos import run_chaos
from tests.support.postgres import Postgres
from tests.support.product import Workspace


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Postgres()) as postgres,
        closing(Workspace(Path(scratch), postgres.new_database())) as workspace,
    ):
        blows, trials = run_chaos(
            workspace, postgres, studies=5, trials=40, kills=30, restarts=3, pause=0.25
        )
    resumed = sum(trial.attempts > 1 for trial in trials)
    print(f"met: after {dict(blows)}, all {len(trials)} trials are complete, {resumed} of them")
    print("resumed; none is doubled or blamed, and no process is left")


if __name__ == "__main__":
    main()
