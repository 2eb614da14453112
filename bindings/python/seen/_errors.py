"""The exceptions, and which status each stands for."""
_UNKNOWN = 4  # SEEN_UNKNOWN


class Error(Exception):
    """A call failed. The message names the cause, and never holds a password.

    `answers` has, for each item of the call, the answer that is certain all the same, or None.
    Act on each True of an add, since no one will be told it again. `unknown` lists the indexes of
    the items whose write may have run: a later False for one may be this very add.
    """

    __module__ = "seen"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.answers: list[bool | None] = []
        self.unknown: list[int] = []


class ArgumentError(Error, ValueError):
    """An address, an option or an item is wrong."""

    __module__ = "seen"


class NotFoundError(Error):
    """There is no filter at the address."""

    __module__ = "seen"


class LostError(Error):
    """Part of the filter is gone, or it was dropped or replaced."""

    __module__ = "seen"


class UnavailableError(Error):
    """The store gave no answer in time. This is the one error that waiting may cure."""

    __module__ = "seen"


class FullError(Error):
    """The disk, the server's memory, `max_size` or the queue has no room."""

    __module__ = "seen"


_BY_STATUS = {1: ArgumentError, 2: NotFoundError, 5: LostError, 7: UnavailableError, 9: FullError}


def from_status(status: int, message: bytes, answers: list[bool | None] | None,
                codes: bytes) -> Error:
    """The extension calls this, with a seen_status and a seen_answer for each item."""
    error = _BY_STATUS.get(status, Error)(message.decode(errors="backslashreplace"))
    error.answers = answers or []
    error.unknown = [index for index, code in enumerate(codes) if code == _UNKNOWN]
    return error
