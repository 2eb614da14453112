from typing import Any

version: str


def show_address(address: bytes, /) -> str: ...
def parse_infohash(item: bytes, /) -> bytes | None: ...


class Handle:
    def __new__(cls, address: bytes, flags: int, capacity: int, error_rate: float, window_ms: int,
                max_size: int, type: int, timeout_ms: int, wait_replicas: int, password: bytes,
                fallback: bytes, /) -> "Handle": ...

    def ask(self, verb: int, items: tuple[object, ...], payloads: tuple[object, ...] | None = ...,
            tokens: bytes | None = ..., terms: tuple[int, int, int, int] = ...,
            owner: str | None = ..., duration_ms: int = ...,
            /) -> list[bool] | tuple[BaseException, list[bool | None], bytes]:
        """A call that fails or is interrupted returns its exception, the answers that are certain,
        and the seen_answer of each item."""

    def take(self, most: int, terms: tuple[int, int, int, int],
             /) -> tuple[BaseException | None, list[tuple[bytes, bytes, bytes, int, int]]]:
        """Returns the exception that ended the call, if any, and the tasks."""

    def inspect(self, detail: int, /) -> dict[str, Any]: ...
    def inspect_queue(self) -> tuple[int, int, int, int, int, float]: ...
    def close(self) -> None: ...
