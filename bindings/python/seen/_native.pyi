from typing import Any

from ._values import EntryRow, Item, Row, Terms

version: str


def show_address(address: bytes, /) -> str: ...
def parse_infohash(item: bytes, /) -> bytes | None: ...


class Handle:
    def __new__(cls, address: bytes, flags: int, capacity: int, error_rate: float, window_ms: int,
                max_size: int, type: int, timeout_ms: int, wait_replicas: int, password: bytes,
                fallback: bytes, /) -> "Handle": ...

    def ask(self, verb: int, items: tuple[object, ...], payloads: tuple[object, ...] | None = ...,
            tokens: bytes | None = ..., terms: Terms = ...,
            owner: str | None = ..., duration_ms: int = ...,
            /) -> list[bool] | tuple[BaseException, list[bool | None], bytes]:
        """A call that fails or is interrupted returns its exception, the answers that are certain,
        and the seen_answer of each item."""

    def take(self, most: int, terms: Terms,
             /) -> tuple[BaseException | None, tuple[list[Row], int]]:
        """Returns the exception that ended the call, if any, and the tasks with the milliseconds
        of their lease."""

    def set_queue_policy(self, policy: Terms, /) -> None: ...

    def get_queue_policy(self) -> tuple[int, int, int, int, int]:
        """The first five fields of Terms, as the last call on the queue found them stored."""

    def check_offers(self) -> tuple[BaseException | None, tuple[int, int, int, int]]:
        """Looks for a rollback of the queue. Returns the exception, if any, and the handle's totals
        of rollbacks, repeated offers, lost offers, and entries given up for deaths."""

    def list_entries(self, states: int, items: tuple[Item, ...] | None, limit: int,
                     /) -> list[EntryRow]: ...

    def change_entries(self, states: int, items: tuple[Item, ...] | None, remove: bool,
                       /) -> tuple[BaseException | None, int]:
        """Retries or removes entries. Returns the exception, if any, and how many it changed."""

    def inspect(self, detail: int, /) -> dict[str, Any]: ...
    def inspect_queue(self) -> tuple[Any, ...]: ...
    def close(self) -> None: ...
