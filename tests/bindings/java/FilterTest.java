import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import java.util.stream.IntStream;

import org.junit.After;
import org.junit.Rule;
import org.junit.Test;
import org.junit.rules.TestName;

import seen.Filter;
import seen.Info;
import seen.Lease;
import seen.Options;
import seen.RedisBloomFilter;
import seen.SeenException;
import seen.Task;
import seen.Terms;
import seen.Type;

/** The property "address" is where no filter is yet, and each test adds its name to that. */
public final class FilterTest {
    private static final String HASH = "c9e15763f722f23e98a29decdfae341b98d53056";
    private static final Duration HOUR = Duration.ofHours(1);

    @Rule
    public final TestName test = new TestName();
    private final ExecutorService pool = Executors.newCachedThreadPool();

    @After
    public void endThreads() {
        pool.shutdownNow();
    }

    private String address() {
        return System.getProperty("address") + test.getMethodName();
    }

    private Filter create(Options options) {
        return Filter.open(address(), options.create());
    }

    private Filter create() {
        boolean mirrored = Boolean.getBoolean("mirrored");
        return create((mirrored ? new Options().mirrored() : new Options()).errorRate(1e-9));
    }

    private static List<String> numbers(int count) {
        return IntStream.range(0, count).mapToObj(Integer::toString).collect(Collectors.toList());
    }

    @Test
    public void anItemIsNewOnce() {
        try (Filter crawl = create()) {
            assertFalse(crawl.contains("é"));
            assertTrue(crawl.add("é"));
            assertFalse(crawl.add("é".getBytes(UTF_8)));
            assertArrayEquals(new boolean[] {false, true, false, true},
                    crawl.addMany(List.of("é", "", "", "x".repeat(9999))));
            assertArrayEquals(new boolean[] {true, false},
                    crawl.containsMany(new byte[][] {{}, {0}}));
            assertEquals(0, crawl.addMany(List.of()).length);
            crawl.addMany(numbers(50_000));
            assertEquals(50_003, crawl.info().items());
        }
    }

    @Test
    public void wrongCallsChangeNothing() {
        try (Filter crawl = create()) {
            assertThrows(IllegalArgumentException.class,
                () -> crawl.addMany(List.of("a", "\ud800")));
            assertThrows(NullPointerException.class, () -> crawl.addMany(Arrays.asList("a", null)));
            assertThrows(IllegalArgumentException.class,
                () -> crawl.offerMany(List.of("a", "b"), List.of("p"), Terms.DEFAULT));
            assertThrows(IllegalArgumentException.class, () -> Terms.DEFAULT.attempts(0));
            assertThrows(IllegalArgumentException.class, () -> new Options().capacity(0));
            assertThrows(IllegalArgumentException.class, () -> Filter.open(address() + "\0x"));
            assertEquals(0, crawl.info().items() + crawl.queueInfo().waiting());
        }
    }

    @Test
    public void optionsAreStored() {
        assertEquals(SeenException.Status.NOT_FOUND,
                assertThrows(SeenException.class, () -> Filter.open(address())).status());
        try (Filter crawl = create(new Options().capacity(5000).errorRate(0.01).window(HOUR)
                .type(Type.INFOHASH).maxSize(10_000_000))) {
            Info info = crawl.info();
            assertEquals(List.of(5000L, 0.01, HOUR, Type.INFOHASH, 10_000_000L, true, false),
                    List.of(info.capacity(), info.errorRate(), info.window(), info.type(),
                            info.maxSize(), info.grows(), info.mirrored()));
        }
        assertEquals(SeenException.Status.MISMATCH, assertThrows(SeenException.class,
            () -> Filter.open(address(), new Options().capacity(6))).status());
    }

    @Test
    public void aFailureCarriesTheCertainAnswers() {
        try (Filter crawl = create(new Options().type(Type.INFOHASH))) {
            SeenException error = assertThrows(SeenException.class,
                () -> crawl.addMany(List.of(HASH, "nonsense", HASH)));
            assertEquals(Arrays.asList(true, null, false), error.answers());
            assertTrue(error.getMessage(), error.getMessage().contains("index 1"));
        }
    }

    @Test
    public void theFallbacksShareOfRepeatsIsCounted() {
        try (Filter old = create(); Filter crawl = Filter.open(address() + "new",
                new Options().create().fallback(address()).promote())) {
            old.add("a");
            crawl.addMany(List.of("a", "b"));
            crawl.addMany(List.of("a", "b"));
            assertEquals(List.of(3L, 1L),
                    List.of(crawl.info().repeats(), crawl.info().fallbackRepeats()));
        }
    }

    @Test
    public void aForgottenItemIsNewAgainUnlessTheFallbackHasIt() {
        try (Filter old = create(); Filter crawl = Filter.open(address() + "new",
                new Options().create().mirrored().fallback(address()))) {
            old.add("a");
            crawl.addMany(List.of("b", "c"));
            assertTrue(crawl.forget("b"));
            SeenException error = assertThrows(SeenException.class,
                () -> crawl.forgetMany(List.of("a", "b", "c")));
            assertEquals(SeenException.Status.UNSUPPORTED, error.status());
            assertEquals(Arrays.asList(null, false, true), error.answers());
            assertArrayEquals(new boolean[] {false, true, true},
                    crawl.addMany(List.of("a", "b", "c")));
            assertTrue(crawl.info().workerBytes() > 0 && crawl.info().logBytes() > 0);
        }
    }

    @Test
    public void theKeptWinOfAForgottenItemMakesNoSecondWinner() {
        try (Filter crawl = create(new Options().mirrored().type(Type.INFOHASH));
                Filter other = Filter.open(address())) {
            assertThrows(SeenException.class, () -> crawl.addMany(List.of(HASH, "nonsense")));
            assertTrue(crawl.forget(HASH));
            assertTrue(other.add(HASH));
            assertFalse(crawl.add(HASH));
        }
    }

    @Test
    public void aFilterInMemoryNeedsNoCreate() {
        try (Filter crawl = Filter.open(":memory:")) {
            assertTrue(crawl.add("a") && !crawl.add("a"));
        }
    }

    @Test
    public void eachItemHasOneWinnerAmongThreads() throws Exception {
        try (Filter crawl = create()) {
            Callable<Long> work = () -> numbers(500).stream().filter(crawl::add).count();
            long wins = 0;
            for (Future<Long> each : pool.invokeAll(List.of(work, work, work, work))) {
                wins += each.get();
            }
            assertEquals(500, wins);
        }
    }

    @Test
    public void closingEndsOtherThreadsCalls() throws InterruptedException {
        Filter crawl = create();
        Future<?> busy = pool.submit(() -> {
            while (true) {
                crawl.addMany(numbers(1000));
            }
        });
        while (!crawl.contains("999")) {
            Thread.sleep(1);
        }
        crawl.close();
        crawl.close();
        assertEquals(IllegalStateException.class,
                assertThrows(ExecutionException.class, busy::get).getCause().getClass());
    }

    @Test
    public void aLeaseRecordsOnlyWhatIsDone() {
        try (Filter crawl = create()) {
            try (Lease lease = crawl.claim("a", HOUR, Duration.ZERO);
                    Lease other = crawl.claim("a", HOUR, Duration.ZERO)) {
                assertTrue(lease.granted() && lease.extend());
                assertFalse(other.granted() || other.done());
            }
            try (Lease lease = crawl.claim("a", HOUR, Duration.ZERO)) {
                assertTrue(lease.granted() && lease.done());
            }
            crawl.claim("b", HOUR, HOUR).close();
            assertFalse(crawl.claim("b", HOUR, HOUR).granted());
            assertArrayEquals(new boolean[] {true, false}, crawl.containsMany(List.of("a", "b")));
        }
    }

    @Test
    public void aTaskComesBackUntilItIsDoneOrGivenUp() {
        Terms terms = Terms.DEFAULT.attempts(2).backoff(Duration.ZERO);
        try (Filter crawl = create()) {
            assertArrayEquals(new boolean[] {true, false},
                    crawl.offerMany(List.of("a", "a"), List.of("p1", "p2"), terms));
            assertTrue(crawl.offer("b", null, terms));
            assertEquals(SeenException.Status.FULL, assertThrows(SeenException.class,
                () -> crawl.offer("c", "p", terms.maxWaiting(2))).status());
            for (Task task : crawl.take(9, terms)) {
                assertTrue(task.extend() && task.putBack());
            }
            List<String> tried = new ArrayList<>();
            for (Task task : crawl.drain(terms)) {
                try (task) {
                    String payload = new String(task.payload(), UTF_8);
                    tried.add(payload + " " + task.attempt() + " " + task.sightings());
                    if (task.attempt() == 2 && task.item()[0] == 'a') {
                        assertTrue(task.done());
                    }
                }
            }
            tried.sort(null);
            assertEquals(List.of("b 1 1", "b 2 1", "p1 2 2", "p2 1 2"), tried);
            assertEquals(1, crawl.queueInfo().givenUp());
            assertArrayEquals(new boolean[] {true, false}, crawl.containsMany(List.of("a", "b")));
        }
    }

    @Test
    public void anIdleWorkerWaitsUntilItIsInterrupted() throws Exception {
        try (Filter crawl = create()) {
            Future<Boolean> worker = pool.submit(() -> {
                crawl.tasks(Terms.DEFAULT).forEach(Task::done);
                return Thread.currentThread().isInterrupted();
            });
            crawl.offer("late", null, Terms.DEFAULT);
            while (!crawl.contains("late")) {
                Thread.sleep(5);
            }
            pool.shutdownNow();
            assertTrue(worker.get());
        }
    }

    @Test
    public void theOldClassHasAStandIn() {
        try (RedisBloomFilter old = new RedisBloomFilter(address(), new Options().create())) {
            assertFalse(old.contains(null) || old.contains("a"));
            old.add("a");
            assertTrue(old.contains("a"));
        }
    }
}
