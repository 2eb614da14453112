"""seen.aio."""
import asyncio
import functools
import threading
import time

import pytest
from outages import TIMEOUT, lose_reply

import seen.aio
from support import keys
from support.command import hashes
from support.library import SHORT_MS
from support.stores import on

A, B, C = hashes(3)


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))
    return run


async def cancel_in_flight(proxy, call):
    arrived, cancelled = threading.Event(), threading.Event()
    proxy.intercept(lambda: (arrived.set(), cancelled.wait()))
    task = asyncio.ensure_future(call)
    await asyncio.to_thread(arrived.wait)
    task.cancel()
    await asyncio.wait([task])
    cancelled.set()


async def eventually(condition):
    for _ in range(1000):
        if await condition():
            return
        await asyncio.sleep(0.01)
    raise AssertionError("timed out")


@pytest.mark.threaded
@in_loop
async def test_concurrent_calls_share_a_batch(proxy, name):
    async with seen.aio.open(proxy.url(name), create=True, error_rate=1e-9) as crawl:
        assert await crawl.add("first")
        proxy.reset_counts()
        answers = await asyncio.gather(*map(crawl.add, hashes(200) * 2))
        assert answers == [True] * 200 + [False] * 200
        assert proxy.round_trips < 20
        assert await asyncio.gather(crawl.contains(A), crawl.contains("x")) == [True, False]
        assert await crawl.add_many([A, "x"]) == [False, True]
        assert await crawl.contains_many(["x", "y"]) == [True, False]
        assert (await crawl.info()).items == 202


@in_loop
async def test_a_bad_item_fails_its_own_call_alone(tmp_path):
    async with seen.aio.open(tmp_path / "f", create=True, type="infohash") as crawl:
        got = await asyncio.gather(*map(crawl.add, [A, "nonsense", 5, A]), return_exceptions=True)
    assert [got[0], type(got[1]), type(got[2]), got[3]] == [
        True, seen.ArgumentError, TypeError, False]
    assert str(got[1]).startswith("the item is refused")


@in_loop
async def test_an_outage_leaves_each_call_its_own_outcome(proxy, name):
    crawl = await seen.aio.open(proxy.url(name, "path=plain"), create=True, capacity=1000,
                                timeout=SHORT_MS / 1000, retry_for=0)
    await crawl.add(A)
    proxy.cut("before", on="BITFIELD", stay_down=True)
    old, lost = await asyncio.gather(crawl.add(A), crawl.add(B), return_exceptions=True)
    assert (old, type(lost), lost.answers, lost.unknown) == (
        False, seen.UnavailableError, [None], [0])
    await crawl.close()


@on("file")
@in_loop
async def test_what_cannot_wait_is_never_true_or_false(address):
    async with seen.aio.open(address, create=True) as crawl:
        with pytest.raises(TypeError, match="await"):
            A in crawl
        with pytest.raises(TypeError, match="await"):
            bool(crawl.claim(A))


@on("file")
@in_loop
async def test_closing_answers_the_calls_that_were_made(address):
    async with seen.aio.open(address, create=True) as crawl:
        adding = asyncio.create_task(crawl.add(A))
        await asyncio.sleep(0)
    assert await adding
    with pytest.raises(ValueError, match="closed"):
        await crawl.add(B)


@on("file", "redis")
@in_loop
async def test_leases_and_tasks(address):
    async with seen.aio.open(address, create=True) as crawl:
        with pytest.raises(KeyError):
            async with crawl.claim(A) as mine:
                assert mine and await mine.extend() and not await crawl.claim(A)
                raise KeyError
        async with crawl.claim(A) as mine:
            assert mine
        assert await asyncio.gather(crawl.offer(A), crawl.offer(B, "p"), crawl.offer(C)) == [
            False, True, True]
        assert await asyncio.gather(*(task.put_back() for task in await crawl.take(2))) == [
            True, True]
        tried = []
        async for task in crawl.tasks(drain=True, attempts=2, backoff=0):
            async with task:
                tried.append((task.payload, task.attempt))
                if task.payload == b"p":
                    await task.fail()
        assert set(tried) == {(C.encode(), 1), (b"p", 1), (b"p", 2)}
        assert await crawl.contains_many([B, C]) == [False, True]
        assert (await crawl.queue_info()).given_up == 1


@in_loop
async def test_nothing_is_lost_to_a_cancellation(proxy, name, caplog):
    async with seen.aio.open(proxy.url(name), create=True) as crawl:
        await cancel_in_flight(proxy, crawl.add(A))
        assert await crawl.add_many([A, A]) == [True, False]
        await cancel_in_flight(proxy, crawl.add_many([B]))
        assert not await crawl.contains(B)
        assert await asyncio.gather(crawl.add(B), crawl.add(B)) == [True, False]
        await cancel_in_flight(proxy, crawl.add("forgotten"))

        await crawl.offer(C)
        await cancel_in_flight(proxy, crawl.take())
        await asyncio.sleep(0.2)
        await eventually(crawl.take)

        await cancel_in_flight(proxy, crawl.claim("x"))
        assert await crawl.claim("x")
    assert [record.args[-1] for record in caplog.records] == [b"forgotten"]


@in_loop
async def test_a_task_whose_failure_was_not_stored_is_not_done(proxy, name):
    async with seen.aio.open(proxy.url(name), create=True, timeout=SHORT_MS / 1000,
                             retry_for=0) as crawl:
        await crawl.offer(A)
        async with (await crawl.take())[0] as task:
            proxy.down()
            with pytest.raises(seen.UnavailableError):
                await task.fail()
            proxy.heal()
        assert not await crawl.contains(A)


@on("file")
@in_loop
async def test_calls_go_on_after_every_task_is_cancelled(address):
    async with seen.aio.open(address, create=True) as crawl:
        adding = asyncio.create_task(crawl.add(A))
        await asyncio.sleep(0)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        await asyncio.wait([adding])
        assert await asyncio.wait_for(crawl.add(B), 5)


@in_loop
async def test_closing_waits_until_what_was_cancelled_is_handed_back(proxy, name):
    for call in (lambda crawl: crawl.take(), lambda crawl: crawl.claim(B)):
        async with seen.aio.open(proxy.url(name), create=True) as crawl:
            await crawl.offer(A)
            arrived = threading.Event()
            proxy.intercept(lambda: (arrived.set(), time.sleep(0.2)))
            task = asyncio.ensure_future(call(crawl))
            await asyncio.to_thread(arrived.wait)
            task.cancel()
        await asyncio.sleep(0.4)
    with seen.open(proxy.url(name)) as crawl:
        assert crawl.take() and crawl.claim(B)


@on("file")
@in_loop
async def test_closing_does_not_wait_for_later_calls(address):
    async def close_soon():
        await asyncio.sleep(0.02)
        await crawl.close()

    async def keep_adding():
        calls = []
        while not closing.done():
            calls.append(asyncio.create_task(crawl.add(A)))
            await asyncio.sleep(0)
        await asyncio.gather(*calls, return_exceptions=True)

    crawl = await seen.aio.open(address, create=True)
    closing = asyncio.create_task(asyncio.wait_for(close_soon(), 3))
    await keep_adding()
    await closing


@on("file")
@pytest.mark.parametrize("ending", [False, True])
@in_loop
async def test_a_cancelled_worker_puts_its_task_back(address, ending):
    async def work():
        async with (await crawl.take())[0] as task:
            asyncio.current_task().cancel()
            await (task.done() if ending else asyncio.sleep(60))

    async with seen.aio.open(address, create=True) as crawl:
        await crawl.offer(A)
        await asyncio.wait([asyncio.create_task(work())])
        assert [task.attempt for task in await crawl.take()] == [1]


@in_loop
async def test_a_master_that_is_down_holds_up_only_its_own_items(fleet, caplog):
    cluster = fleet.cluster("cluster-require-full-coverage no")
    async with seen.aio.open(cluster.url("f"), create=True, capacity=1e7, timeout=TIMEOUT) as crawl:
        root = cluster.owner(keys.parameters("f"))
        victim = next(node for node in map(cluster.owner, keys.shards(cluster, "f"))
                      if node is not root)
        victim.freeze()
        for batch in (hashes(120)[:60], hashes(120)[60:]):
            adds = [asyncio.create_task(crawl.add(item)) for item in batch]
            await eventually(lambda: asyncio.sleep(0, sum(add.done() for add in adds) >= 20))
            assert not all(add.done() for add in adds)
        victim.thaw()
        assert all(await asyncio.gather(*adds))
    assert "waiting up to 120 s" in caplog.text


@in_loop
async def test_waits_end_with_a_cancellation_or_the_close(proxy, plain, caplog):
    async with seen.aio.open(plain, create=True, capacity=1000, timeout=TIMEOUT) as crawl:
        for item, add in ((A, crawl.add), (B, lambda item: crawl.add_many([item]))):
            lose_reply(proxy)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(add(item), 2 * TIMEOUT)
            proxy.heal()
            assert [await crawl.add(item) for _ in "12"] == [True, False]
        cut = lose_reply(proxy)
        calls = [asyncio.ensure_future(crawl.add(C))]
        await eventually(lambda: asyncio.sleep(0, cut.fired))
        calls += [asyncio.ensure_future(call) for call in (crawl.take(), crawl.claim(A))]
        await asyncio.sleep(2 * TIMEOUT)
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert list(map(type, outcomes)) == [seen.UnavailableError] * 3
    assert f"may have recorded b'{C}'" in caplog.text


@in_loop
async def test_adds_of_one_item_that_share_a_lost_reply_win_once(proxy, plain):
    async with seen.aio.open(plain, create=True, capacity=1000, timeout=TIMEOUT) as crawl:
        cut = lose_reply(proxy, stay_down=False)
        assert await asyncio.gather(*map(crawl.add, [A, B, A, A])) == [True, True, False, False]
        assert cut.fired


@in_loop
async def test_tasks_that_end_in_an_outage_are_done_once_it_is_over(proxy, name, caplog):
    async with seen.aio.open(proxy.url(name), create=True, timeout=TIMEOUT) as crawl:
        await crawl.offer_many([A, B])
        tasks = await crawl.take(2)
        proxy.cut("request", on="EVALSHA", stay_down=True)
        ending = asyncio.gather(*(task.done() for task in tasks))
        await eventually(lambda: asyncio.sleep(0, "waiting up to" in caplog.text))
        proxy.heal()
        assert await ending == [True, True] and (await crawl.queue_info()).running == 0


@in_loop
async def test_it_guesses(proxy, name):
    async with seen.aio.open(proxy.url(name), create=True, timeout=TIMEOUT,
                             on_error="new") as crawl:
        await crawl.add(A)
        proxy.down()
        assert await asyncio.gather(crawl.add(A), crawl.contains(A), crawl.add_many([A])) == [
            True, False, [True]]


@on("file")
@in_loop
async def test_blocks_renew_their_leases(address):
    async with seen.aio.open(address, create=True) as crawl:
        await crawl.offer(A)
        async with crawl.claim(B, lease=0.9), (await crawl.take(lease=0.9))[0]:
            await asyncio.sleep(1.2)
            assert not await crawl.claim(B) and (await crawl.queue_info()).running == 1
