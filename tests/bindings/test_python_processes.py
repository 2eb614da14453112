"""One filter object in many processes."""
import json
import pickle

import pytest

import seen
from support.bindings import PYTHON
from support.library import SHORT_MS
from support.process import run
from support.stores import on

POOL = """
import json, multiprocessing, sys, seen
from functools import partial

def add(crawl, item):
    with crawl:
        return crawl.add(item)

if __name__ == "__main__":
    crawl = seen.open(sys.argv[1], create=True, error_rate=1e-9, mirrored="#" in sys.argv[1])
    items = [str(number) for number in range(200)] * 3
    with multiprocessing.get_context(sys.argv[2]).Pool(3) as pool:
        wins = pool.map(partial(add, crawl), items, chunksize=7)
    print(json.dumps([sorted(item for item, new in zip(items, wins) if new), crawl.add("0")]))
"""

FORKS = """
import os, sys, threading, seen
crawl = seen.open(sys.argv[1], create=True, error_rate=1e-9)
os.chdir("/")
stop = threading.Event()

def keep_busy():
    while not stop.is_set():
        crawl.offer("parent")

busy = threading.Thread(target=keep_busy)
busy.start()
children = []
for number in range(8):
    children.append(os.fork())
    if children[-1] == 0:
        os._exit(0 if crawl.offer(f"child {number}") and crawl.add(str(number)) else 1)
stop.set()
busy.join()
crawl.close()
sys.exit(any([os.waitpid(child, 0)[1] for child in children]))
"""

FORKS_BESIDE_A_MIRROR = """
import os, sys, seen
crawl = seen.open(sys.argv[1], create=True, error_rate=1e-9, mirrored=True)
for number in range(12):
    assert all(crawl.add_many([f"{number} {each}" for each in range(20_000)]))
    if (child := os.fork()) == 0:
        works = f"{number} 0" in crawl and crawl.add(f"child {number}")
        crawl.close()
        os._exit(0 if works else 1)
    assert os.waitpid(child, 0)[1] == 0 and not crawl.add(f"child {number}")
"""

CHILD_AFTER = """
import os, sys, seen
crawl = seen.open(sys.argv[1], create=True)
exec(sys.argv[2])
if os.fork() == 0:
    try:
        crawl.add("a")
    except seen.Error as error:
        print(type(error).__name__, error, flush=True)
    os._exit(0)
os.wait()
"""


@on("file", "redis")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_has_one_winner_for_each_item(address, tmp_path, method):
    (tmp_path / "pool.py").write_text(POOL)
    result = run([*PYTHON, tmp_path / "pool.py", address, method])
    assert json.loads(result.out) == [sorted(map(str, range(200))), False]


@on("file", "redis")
def test_children_of_a_busy_parent_lose_nothing(address, store, tmp_path, name):
    run([*PYTHON, "-c", FORKS, name if store == "file" else address], cwd=tmp_path)
    with seen.open(address) as crawl:
        assert (crawl.info().items, crawl.queue_info().waiting) == (8, 9)


@pytest.mark.parametrize("address, step, expected", [
    (":memory:", "", "ArgumentError a filter in memory"), ("f", "os.remove('f')", "NotFoundError"),
    ("f", "os.remove('f'); seen.open('f', create=True)", "LostError")])
def test_a_child_never_starts_afresh(tmp_path, address, step, expected):
    assert run([*PYTHON, "-c", CHILD_AFTER, address, step], cwd=tmp_path).out.startswith(expected)


@on("memory")
def test_a_filter_in_memory_cannot_be_sent(crawl):
    with pytest.raises(TypeError, match="one process"):
        pickle.dumps(crawl)


def test_a_failure_to_connect_again_has_a_place_for_each_answer(proxy, name):
    with seen.open(proxy.url(name), create=True, timeout=SHORT_MS / 2000, retry_for=0) as crawl:
        sent = pickle.loads(pickle.dumps(crawl))
    proxy.down()
    for call, items, count in [
            (sent.add_many, "a b".split(), 2), (sent.contains_many, iter("ab"), 2),
            (sent.offer_many, "a b".split(), 2), (sent.add, "a", 1), (sent.claim, "a", 1)]:
        with pytest.raises(seen.UnavailableError) as caught:
            call(items)
        assert caught.value.answers == [None] * count


FORKS_DURING_OPENS = """
import os, threading, seen
seen.open("f", create=True).close()
stop = threading.Event()

def keep_opening():
    while not stop.is_set():
        seen.open("f").close()

threading.Thread(target=keep_opening).start()
for _ in range(100):
    os.waitpid(os.fork() or os._exit(0), 0)
stop.set()
"""


def test_a_fork_does_not_deadlock_with_a_thread_that_opens_a_file(tmp_path):
    run([*PYTHON, "-c", FORKS_DURING_OPENS], cwd=tmp_path, timeout=20)


def test_a_child_that_exits_inside_a_block_leaves_the_work_to_its_parent(tmp_path):
    assert run([*PYTHON, "-c", """if True:
        import os, sys, seen
        crawl = seen.open("f", create=True)
        crawl.offer("task")
        with crawl.take()[0], crawl.claim("lease"):
            if os.fork() == 0:
                sys.exit()
            os.wait()
            print(crawl.take(), bool(crawl.claim("lease")))"""], cwd=tmp_path).lines == ["[] False"]


@on("file", "redis")
def test_a_fork_and_an_exit_while_the_thread_of_a_mirror_is_at_work(address):
    """The parent adds enough for checkpoints, and leaves its filter open."""
    assert run([*PYTHON, "-c", FORKS_BESIDE_A_MIRROR, address]).err == ""
