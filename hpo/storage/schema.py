"""Defines our tables. Each change needs a revision in `migrations/`; a test compares the two."""

from typing import Any, get_args

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
)

from hpo.schemas.access import ADMIN_NAME, TokenRole
from hpo.schemas.documents import EventKind, Stage, StudyState
from hpo.schemas.run import Role, State

REVISION = "0009"
VERSION_TABLE = "hpo_alembic_version"

metadata = MetaData()


def _one_of(table: str, column: str, words: Any) -> CheckConstraint:
    listed = ", ".join(map(repr, get_args(words)))
    return CheckConstraint(f"{column} IN ({listed})", name=f"ck_hpo_{table}_{column}")


def _owner() -> Column[str]:
    return Column("owner", String(200), nullable=False, server_default=ADMIN_NAME)


# Optuna makes and owns this table. It is named here only so that ours can refer to it.
_optuna_studies = Table("studies", MetaData(), Column("study_id", Integer, primary_key=True))

# Documents are JSON in text columns: Postgres's own JSON types refuse the NaNs that are evidence.
# Times are seconds since 1970 on the database's clock.
studies = Table(
    "hpo_studies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", String(200), nullable=False, unique=True),
    Column("uid", String(32), nullable=False),
    Column("optuna_id", ForeignKey(_optuna_studies.c.study_id), nullable=False),
    Column("sweep_id", ForeignKey("hpo_sweeps.id"), index=True),
    # It is true of every study whose trainer is not the service's to run, such as a function.
    Column("ask_and_tell", Boolean, nullable=False),
    Column("state", String(20), nullable=False, index=True),
    Column("stage", String(20), nullable=False),
    Column("written", Text, nullable=False),
    Column("plan", Text, nullable=False),
    Column("progress", Text, nullable=False),
    Column("result", Text),
    Column("error", Text),
    Column("message", Text),
    Column("seconds", Double, nullable=False),
    Column("extensions", Integer, nullable=False),
    Column("events", Integer, nullable=False),
    Column("lease_token", String(32)),
    Column("lease_holder", Text),
    Column("lease_expires", Double),
    Column("created", Double, nullable=False),
    _owner(),
    Column("priority", Double, nullable=False, server_default="1"),
    _one_of("studies", "state", StudyState),
    _one_of("studies", "stage", Stage),
    CheckConstraint("(state = 'finished') = (stage = 'done')", name="ck_hpo_studies_done"),
    CheckConstraint(
        "lease_token IS NULL OR state IN ('queued', 'running')", name="ck_hpo_studies_lease"
    ),
    sqlite_autoincrement=True,
)


def _study_key() -> Column[int]:
    return Column("study_id", ForeignKey(studies.c.id, ondelete="CASCADE"), primary_key=True)


trials = Table(
    "hpo_trials",
    metadata,
    _study_key(),
    Column("role", String(20), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("state", String(20), nullable=False),
    Column("merit", Double),
    Column("body", Text, nullable=False),
    # These repeat parts of the body, for a page to sort and filter by.
    Column("score", Double),
    Column("seconds", Double),
    Column("epochs", Integer),
    Column("reason", String(20)),
    _one_of("trials", "role", Role),
    _one_of("trials", "state", State),
    CheckConstraint("merit IS NULL OR state = 'complete'", name="ck_hpo_trials_merit"),
    Index("ix_hpo_trials_state", "study_id", "role", "state", "merit"),
)

# A running trial's epochs are here, so that each is written once. They join its body as it ends.
epochs = Table(
    "hpo_epochs",
    metadata,
    _study_key(),
    Column("role", String(20), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("epoch", Integer, primary_key=True),
    Column("body", Text, nullable=False),
)

events = Table(
    "hpo_events",
    metadata,
    _study_key(),
    Column("number", Integer, primary_key=True),
    Column("kind", String(20), nullable=False),
    Column("body", Text, nullable=False),
    _one_of("events", "kind", EventKind),
)

# A row is one use of test bars. It is not tied to a study, since deleting one does not undo that.
holdout_ledger = Table(
    "hpo_seals",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("first_time", BigInteger, nullable=False),
    Column("last_time", BigInteger, nullable=False),
    Column("bars", LargeBinary, nullable=False),
    # This is null for a test. Otherwise a study with this uid trained or validated on the bars.
    Column("searched_by", String(32), index=True),
)

datasets = Table(
    "hpo_datasets",
    metadata,
    Column("name", String(200), primary_key=True),
    Column("file", String(32), nullable=False),
    Column("body", Text, nullable=False),
    _owner(),
)

# A row is one run of a sweep. Its studies point to it with `sweep_id`.
sweeps = Table(
    "hpo_sweeps",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", String(200), nullable=False),
    Column("run", Integer, nullable=False),
    Column("body", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("ended", Double, index=True),
    Column("notify_at", Double, index=True),
    Column("notify_tries", Integer, nullable=False),
    _owner(),
    UniqueConstraint("name", "run", name="uq_hpo_sweeps_run"),
    sqlite_autoincrement=True,
)

schedules = Table(
    "hpo_schedules",
    metadata,
    Column("name", String(200), primary_key=True),
    Column("version", String(32), nullable=False),
    Column("next_firing", Double, index=True),
    Column("body", Text, nullable=False),
    _owner(),
)

controllers = Table(
    "hpo_controllers",
    metadata,
    Column("holder", String(400), primary_key=True),
    Column("workers", Text, nullable=False),
    Column("seen", Double, nullable=False),
)

# A revoked token keeps its row, so that revoking the last one does not open the service to all.
tokens = Table(
    "hpo_tokens",
    metadata,
    Column("name", String(200), primary_key=True),
    Column("role", String(20), nullable=False),
    Column("digest", String(64), nullable=False, unique=True),
    Column("created", Double, nullable=False),
    Column("revoked", Double),
    _one_of("tokens", "role", TokenRole),
)

# A row is one browser's login. `token` is null if it was made with a token of the environment.
sessions = Table(
    "hpo_sessions",
    metadata,
    Column("digest", String(64), primary_key=True),
    Column("token", String(200)),
    Column("expires", Double, nullable=False),
)

audit = Table(
    "hpo_audit",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("time", Double, nullable=False),
    Column("who", String(200), nullable=False),
    Column("action", String(20), nullable=False),
    Column("kind", String(20), nullable=False),
    Column("name", String(200), nullable=False, index=True),
)
