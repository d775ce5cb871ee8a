"""The failures that a user is told about. Each message says what happened and what to do."""


class QueueError(Exception):
    """A failure with a message fit to show. It carries its exit status, its HTTP status, and a word for programs."""

    exit_status = 3
    http_status = 500
    kind = "failure"


class InputError(QueueError):
    exit_status = 2
    http_status = 422
    kind = "input"


class NotFoundError(InputError):
    http_status = 404
    kind = "not_found"


class ConflictError(InputError):
    """The request is well formed, but not for a job in this state."""

    http_status = 409
    kind = "conflict"


class TooLargeError(InputError):
    http_status = 413
    kind = "too_large"


class ForbiddenError(QueueError):
    """The caller is known, and may not do this."""

    http_status = 403
    kind = "forbidden"


class UnauthorizedError(ForbiddenError):
    """The caller showed no valid token."""

    http_status = 401
    kind = "unauthorized"


class UnavailableError(QueueError):
    """The daemon cannot be reached or started, or cannot do this now."""

    http_status = 503
    kind = "unavailable"


class StorageError(UnavailableError):
    """The disk took no write, so nothing was changed."""

    http_status = 507
    kind = "storage"
