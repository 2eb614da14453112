import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;

import org.junit.After;
import org.junit.Before;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TestName;

import seen.Filter;
import seen.Options;
import seen.QueueEntries;
import seen.QueueEntry;
import seen.QueueEntry.State;
import seen.QueueInfo;
import seen.QueuePolicy;
import seen.SeenException;
import seen.Task;
import seen.Terms;

/** Steering the queue. The property "address" is as in FilterTest. */
public final class QueueTest {
    private static final Terms NONE = Terms.DEFAULT;
    private static final Duration HOUR = Duration.ofHours(1);

    @Rule
    public final TestName test = new TestName();
    private Filter crawl;

    private Filter open() {
        return Filter.open(System.getProperty("address") + test.getMethodName(),
                new Options().create().capacity(1000));
    }

    @Before
    public void create() {
        crawl = open();
    }

    @After
    public void close() {
        crawl.close();
    }

    private Task task(String item, Terms terms) {
        crawl.offer(item, null, NONE);
        return crawl.take(1, terms).get(0);
    }

    private QueueEntry entry(String item) {
        return crawl.entries().of(List.of(item)).list(1).get(0);
    }

    private long hoursUntilDue(String item) {
        return Duration.between(Instant.now(), entry(item).time()).plusMinutes(30).toHours();
    }

    private static List<String> describe(QueueEntries chosen) {
        return chosen.list(100).stream()
                .map(entry -> new String(entry.item(), UTF_8) + " " + entry.state()).sorted()
                .collect(Collectors.toList());
    }

    private List<Object> policy() {
        QueuePolicy policy = crawl.queuePolicy();
        return List.of(policy.order(), policy.maxWaiting(), policy.attempts(), policy.backoff(),
                policy.lease());
    }

    @Test
    public void thePolicyIsStoredFieldByField() {
        assertEquals(List.of(QueuePolicy.Order.OLDEST, 1_000_000L, 5, Duration.ofMinutes(1),
                Duration.ofMinutes(5)), policy());
        try (Filter other = open()) {
            other.setQueuePolicy(NONE.order(QueuePolicy.Order.HOTTEST).maxWaiting(Terms.NO_BOUND));
            other.setQueuePolicy(NONE.attempts(7).backoff(HOUR).lease(HOUR.plus(HOUR)));
        }
        assertEquals(List.of(QueuePolicy.Order.HOTTEST, Terms.NO_BOUND, 7, HOUR, HOUR.plus(HOUR)),
                policy());
    }

    @Test
    public void callsGoByTheStoredPolicyUnlessTheirTermsDiffer() {
        crawl.setQueuePolicy(NONE.attempts(1).lease(HOUR).backoff(HOUR));
        Task stored = task("a", NONE);
        // The delay is meant for offers, and must not replace the back-off.
        Task own = task("b", NONE.attempts(2).lease(Duration.ofHours(3)).delay(Duration.ofDays(1)));
        assertEquals(List.of(1L, 3L), List.of(hoursUntilDue("a"), hoursUntilDue("b")));
        assertTrue(stored.fail() && own.fail());
        assertEquals(List.of("a GIVEN_UP", "b DELAYED"), describe(crawl.entries()));
        assertEquals(1, hoursUntilDue("b"));
        crawl.setQueuePolicy(NONE.maxWaiting(1));
        assertEquals(SeenException.Status.FULL,
                assertThrows(SeenException.class, () -> crawl.offer("c", null, NONE)).status());
        assertTrue(crawl.offer("c", null, NONE.maxWaiting(Terms.NO_BOUND)));
        QueueInfo info = crawl.queueInfo();
        assertEquals(List.of(3L, 1L, 0L, 0L, 2L), List.of(info.offered(), info.refused(),
                info.dropped(), info.done(), info.failed()));
    }

    @Test(timeout = 30_000)
    public void renewalsFollowTheLeaseThatIsInForce() throws InterruptedException {
        try (Task early = task("early", NONE); Filter other = open()) {
            other.setQueuePolicy(NONE.lease(Duration.ofMillis(1500)));
            assertTrue(early.extend()); // this shortens its lease from five minutes
            try (Task late = task("late", NONE)) {
                Instant earlyEnd = entry("early").time();
                Instant lateEnd = entry("late").time();
                while (entry("early").time().equals(earlyEnd)
                        || entry("late").time().equals(lateEnd)) {
                    Thread.sleep(20);
                }
                assertTrue(late.done());
            }
        }
    }

    @Test(timeout = 30_000)
    public void aTaskThatWasDroppedIsNoLongerRenewed() throws InterruptedException {
        task("a", NONE.lease(Duration.ofMillis(150)));
        do {
            System.gc();
            Thread.sleep(50);
        } while (crawl.queueInfo().running() > 0);
        assertTrue(crawl.take(1, NONE).get(0).done());
    }

    @Test
    public void anOfferHasAPriorityADelayOrForce() {
        crawl.add("seen");
        assertFalse(crawl.offer("seen", null, NONE));
        assertTrue(crawl.offer("seen", "peer", NONE.force().priority(-2)));
        assertTrue(crawl.offer("later", "old", NONE.delay(HOUR)));
        assertFalse(crawl.offer("later", "", NONE));
        assertArrayEquals(new byte[][] {{}, "old".getBytes(UTF_8)},
                entry("later").payloads().toArray());
        assertEquals(List.of("later DELAYED", "seen WAITING"), describe(crawl.entries()));
        QueueEntry entry = entry("seen");
        assertEquals(List.of(-2, 0, 1L, ""),
                List.of(entry.priority(), entry.attempts(), entry.sightings(), entry.reason()));
    }

    @Test
    public void aTaskFailsWithAReasonAndATimeOrGivesUp() {
        assertTrue(task("later", NONE).fail("HTTP 429", Duration.ofDays(1)));
        assertTrue(task("never", NONE).giveUp("a\0\ud800b" + "é".repeat(9999)));
        task("closed", NONE).close();
        assertEquals(24, hoursUntilDue("later"));
        assertEquals(List.of("never GIVEN_UP"), describe(crawl.entries(State.GIVEN_UP)));
        assertEquals(List.of("HTTP 429", "a??b" + "é".repeat(125),
                "the task was closed before it was done"), List.of(entry("later").reason(),
                entry("never").reason(), entry("closed").reason()));
    }

    @Test
    public void runEndsATaskAsItsWorkEnds() {
        task("good", NONE).run(() -> assertFalse(crawl.contains("good")));
        Task ended = task("ended", NONE);
        ended.run(() -> ended.giveUp(null));
        assertThrows(IOException.class, () -> task("bad", NONE).run(() -> {
            throw new IOException("no peer");
        }));
        assertThrows(InterruptedException.class, () -> task("stopped", NONE).run(() -> {
            throw new InterruptedException();
        }));
        assertArrayEquals(new boolean[] {true, false},
                crawl.containsMany(List.of("good", "ended")));
        assertEquals(List.of("bad DELAYED", "ended GIVEN_UP", "stopped WAITING"),
                describe(crawl.entries()));
        assertEquals("IOException: no peer", entry("bad").reason());
    }

    @Test
    public void theLargestItemAndPayloadComeBackWhole() {
        byte[] item = new byte[256 << 10];
        byte[] payload = new byte[item.length];
        Arrays.fill(payload, (byte) 0xff);
        crawl.offer(item, payload, NONE);
        assertArrayEquals(new byte[][] {payload},
                crawl.entries().of(new byte[][] {item}).list(1).get(0).payloads().toArray());
        Task task = crawl.take(1, NONE).get(0);
        assertArrayEquals(new byte[][] {item, payload}, new byte[][] {task.item(), task.payload()});
    }

    @Test
    public void theTimeToRetryAfterIsKeptWithinAYear() {
        assertTrue(task("far", NONE).fail(null, Duration.ofSeconds(Long.MAX_VALUE)));
        assertTrue(task("past", NONE).fail(null, Duration.ofSeconds(Long.MIN_VALUE)));
        assertEquals(365 * 24, hoursUntilDue("far"));
        assertEquals(0, hoursUntilDue("past"));
    }

    @Test
    public void aPolicyHasNoTermsOfAnOffer() {
        for (Terms terms : List.of(NONE.priority(1), NONE.delay(HOUR), NONE.force())) {
            assertThrows(IllegalArgumentException.class, () -> crawl.setQueuePolicy(terms));
        }
    }

    @Test
    public void whatTheQueueTellsCanBePrinted() {
        crawl.offer("a\n", "peer", NONE);
        assertEquals("QueuePolicy[order=OLDEST, maxWaiting=1000000, attempts=5, backoff=PT1M,"
                + " lease=PT5M]", crawl.queuePolicy().toString());
        assertTrue(crawl.queueInfo().toString().startsWith("QueueInfo[waiting=1, delayed=0,"));
        assertTrue(entry("a\n").toString().startsWith("QueueEntry[item='a\\x0a', state=WAITING,"));
    }

    @Test
    public void entriesAreListedRetriedAndRemoved() {
        task("a", NONE).giveUp(null);
        task("b", NONE).fail();
        crawl.offerMany(List.of("c", "d", "e"), null, NONE);
        assertEquals(2, crawl.entries().list(2).size());
        assertEquals(List.of("b DELAYED"),
                describe(crawl.entries(State.DELAYED, State.GIVEN_UP).of(List.of("b", "c"))));
        assertThrows(IllegalArgumentException.class, () -> crawl.entries().remove());
        assertEquals(0, crawl.entries().of(List.of()).remove());
        assertEquals(1, crawl.entries().retry());
        assertEquals(1, crawl.entries().of(List.of("c")).remove());
        assertEquals(List.of("a WAITING", "b DELAYED", "d WAITING", "e WAITING"),
                describe(crawl.entries()));
        assertEquals(4, crawl.emptyQueue());
    }
}
