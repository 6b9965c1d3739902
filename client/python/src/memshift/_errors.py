import grpc


class MemshiftError(Exception):
    """A call has failed. `code` is gRPC's name for the cause, such as "NOT_FOUND"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class InvalidRequestError(MemshiftError):
    """The request is wrong or past a limit, and would fail again."""


class NotFoundError(MemshiftError):
    pass


class ConflictError(MemshiftError):
    """A note is not as a write expected."""


class UnavailableError(MemshiftError):
    """A server is down, busy or slow. A write may have happened all the same."""


_KINDS = {
    "INVALID_ARGUMENT": InvalidRequestError,
    "OUT_OF_RANGE": InvalidRequestError,
    "ABORTED": ConflictError,
    "ALREADY_EXISTS": ConflictError,
    "NOT_FOUND": NotFoundError,
    "UNAVAILABLE": UnavailableError,
    "DEADLINE_EXCEEDED": UnavailableError,
    "RESOURCE_EXHAUSTED": UnavailableError,
}


def error_of(code: str, message: str) -> MemshiftError:
    return _KINDS.get(code, MemshiftError)(code, message)


def from_grpc(error: grpc.RpcError) -> MemshiftError:
    return error_of(error.code().name, error.details() or "")
