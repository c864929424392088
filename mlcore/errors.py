"""The errors that mlcore raises. The type says whether a retry can help, and gives the exit status."""

import datetime as dt


class MlcoreError(Exception):
    """Something failed, and trying again may work."""

    exit_status = 1
    retryable = True


class StorageError(MlcoreError):
    """A disk or a bucket refused a read or a write."""


class ConfigError(MlcoreError):
    """A setting is wrong."""

    exit_status = 2
    retryable = False


class DataError(MlcoreError):
    """Input data is unreadable or invalid."""

    exit_status = 3
    retryable = False

    def __init__(self, *args: object, day_to_accept: dt.date | None = None) -> None:
        """`day_to_accept` is the first day of a change that stopped validation, and that a person may take as real."""
        super().__init__(*args)
        self.day_to_accept = day_to_accept


class MissingDataError(DataError):
    """Input data has not arrived."""


class FormatError(MlcoreError):
    """A stored record is damaged, or comes from a newer mlcore."""

    retryable = False


class TrainingError(MlcoreError):
    """Training ended without a usable model."""

    retryable = False


class UserCodeError(MlcoreError):
    """The user's own code raised. The message holds its traceback."""

    retryable = False


REJECTED_EXIT_STATUS = 4
ALERT_EXIT_STATUS = 5
