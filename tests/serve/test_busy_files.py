"""A busy server, one of whose files is overwritten, or which is suspended."""
import os
import shutil
import threading
from contextlib import contextmanager

import pytest
from serving import encode

from support.locks import check_suspends_without_the_lock, cut_short_under
from support.process import wait_until

TRIES = 20  # the server may be caught just before or after its use of the mapping


@pytest.fixture
def live(seen, folder, tmp_path):
    folder.mkdir()
    seen("create", "backup", "--capacity", "10M", "--error-rate", "1e-9")
    return shutil.copy(tmp_path / "backup", folder / "live.seen")


@contextmanager
def traffic(served):
    """Gives the list of replies so far."""
    wire, replies, enough = served.wire(), [], threading.Event()
    request = encode("BF.MADD", "live", *range(20000))

    def keep_adding():
        while not enough.is_set():
            wire.send(request)
            replies.append(wire.read())
    client = threading.Thread(target=keep_adding, daemon=True)
    client.start()
    try:
        wait_until(lambda: replies, "a first reply")
        yield replies
    finally:
        enough.set()
    client.join()


def test_a_file_cut_short_fails_its_own_requests_only(serve, folder, live, tmp_path):
    served = serve(folder)
    for _ in range(TRIES):
        with traffic(served) as replies:
            cut_short_under(served.process, live)
        assert b"" not in replies, "the server died"
        assert served.call("BF.EXISTS", "other", "a") == 0
        shutil.copy(tmp_path / "backup", live)
        assert [served.call("BF.ADD", "live", "a") for _ in range(2)] == [1, 0]
        if failed := [reply for reply in replies if b"cut short or overwritten" in reply]:
            break
    assert failed[0].startswith(b"-ERR") and failed[0].endswith(b"(outcome unknown)\r\n")
    assert "live: the file was cut short or overwritten" in served.stop()


def test_a_suspended_server_blocks_no_worker(serve, folder, live):
    served = serve(folder, preexec_fn=os.setpgrp)
    with traffic(served) as replies:
        check_suspends_without_the_lock(served.process, live)
    assert all(reply.startswith(b"*20000\r\n") for reply in replies)
