"""Defines the errors that are shown to the user as they are, with no traceback."""

from trials.common.errors import InputError


class NotFoundError(InputError):
    """No study, trial or dataset has that name or number."""


class ConflictError(InputError):
    """The request is well formed, but what is stored does not allow it."""


class TooLargeError(InputError):
    """A file or body is past one of the limits."""


class AccessError(InputError):
    """The token is missing or wrong, or it does not allow this."""


class UnavailableError(InputError):
    """The database or the service cannot be reached."""


class SearchError(InputError):
    """The sampler or the pruner that a study chose has raised an exception."""


class SqlError(Exception):
    """The database answers, but has refused a statement. Waiting will not cure that."""


class StudyFailedError(RuntimeError):
    """Says why a study failed, with the traceback of its function if that raised an exception."""
