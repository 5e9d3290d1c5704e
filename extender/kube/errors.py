"""The few ways in which a call to the API server fails."""


class ApiError(Exception):
    """A failed call. Unless it is an `UncertainError`, the API server changed nothing."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class ForbiddenError(ApiError):
    """RBAC, a quota or an admission check refused the call."""


class NotFoundError(ApiError):
    """The object, or its whole kind, does not exist."""


class ConflictError(ApiError):
    """A precondition failed, or the object exists already."""


class ExpiredError(ApiError):
    """A list or watch has to start over."""


class UncertainError(ApiError):
    """No answer, or a server fault: a write may have landed, or may yet land."""


class NotLeadingError(ApiError):
    """A write was not sent, because this replica does not lead.

    Like a throttled write, it changed nothing and says nothing against its object.
    """

    def __init__(self) -> None:
        super().__init__(429, "this replica does not lead")


_BY_STATUS = {403: ForbiddenError, 404: NotFoundError, 409: ConflictError, 410: ExpiredError}


def error_for(status: int, message: str) -> ApiError:
    """Build the error that stands for an HTTP status."""
    if status == 403 and "not yet ready to handle request" in message:
        status = 429  # From an API server that is starting. It is no verdict on the request.
    return (UncertainError if status >= 500 else _BY_STATUS.get(status, ApiError))(status, message)
