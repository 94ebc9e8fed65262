"""The exceptions that every layer shares."""


class SmoothcertError(Exception):
    """The root of all errors that smoothcert raises on purpose."""


class InputError(SmoothcertError, ValueError):
    """The user's request or file cannot be used. The message names the cause and the way out.

    Over HTTP it is a 422. In a job it is final: the task is not tried again.
    """

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class LimitError(InputError):
    """The input is past one of the stated limits."""


class NotFoundError(SmoothcertError, LookupError):
    """No upload or job has this id, or it belongs to another key."""


class ConflictError(SmoothcertError):
    """The request is well formed, but the thing it names is in the wrong state for it."""
