"""The exceptions, and which status each stands for."""
from collections.abc import Callable
from typing import Any


class Error(Exception):
    """A call failed. The message names the cause, and never holds a password.

    To lose nothing, make the call again on the same filter object: the items that a failed add won
    are still new to the next add. `unknown` lists the indexes of those whose write may have run.
    """

    __module__ = "seen"

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.unknown: list[int] = []
        self._answers: list[bool | None] = []
        self._hand_over: Callable[[bool], None] | None = None

    @property
    def answers(self) -> list[bool | None]:
        """For each item of the call, the answer that is certain all the same, or None.

        Reading this hands over the wins of an add: act on each True, as no later add repeats it.
        """
        return self._take_answers(pickled=False)

    def _take_answers(self, pickled: bool) -> list[bool | None]:
        if (hand_over := self._hand_over) is not None:
            hand_over(pickled)
            self._hand_over = None
        return self._answers

    def __reduce__(self) -> tuple[Any, ...]:
        self._take_answers(pickled=True)
        return type(self), self.args, self.__dict__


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


def from_status(status: int, message: bytes) -> Error:
    """The extension calls this, with a seen_status."""
    return _BY_STATUS.get(status, Error)(message.decode(errors="backslashreplace"))
