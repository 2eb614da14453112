import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;

import seen.Filter;
import seen.Options;
import seen.QueuePolicy;
import seen.SeenException;
import seen.Task;
import seen.Terms;

/**
 * The loop of examples/crawler, with threads. One thread offers what {@code dht-sniffer} hears. The
 * others take tasks, and run {@code fetch-metadata} for each. Both programs must be on the PATH.
 *
 * <pre>
 * seen create 'redis://host#crawl' --type infohash --mirrored
 * java -cp seen.jar Crawler.java 'redis://host#crawl' torrents/ 50
 * </pre>
 */
public final class Crawler {
    /** In an outage a call waits for up to a week, in tries too short to delay a stop. */
    private static final Options PATIENT =
            new Options().retryFor(Duration.ofDays(7)).timeout(Duration.ofSeconds(3));
    private static final int REPORT_SECONDS = Integer.getInteger("report", 10);
    private static final int STOP_SECONDS = 5;
    private static final int BATCH = 1000;
    // Exit statuses of fetch-metadata.
    private static final int DISK_FAILED = 3;
    private static final int AFTER_SIGINT = 130;
    private static final int AFTER_SIGTERM = 143;

    private final Filter crawl;
    private final String folder;
    private final Process sniffer;
    private final ExecutorService threads = Executors.newCachedThreadPool();
    private final BlockingQueue<Exception> failures = new LinkedBlockingQueue<>();
    private final AtomicLong queued = new AtomicLong();
    private final AtomicLong fetched = new AtomicLong();
    private final AtomicLong failed = new AtomicLong();

    private interface Loop {
        void run() throws IOException, InterruptedException;
    }

    private Crawler(Filter crawl, String folder) throws IOException {
        this.crawl = crawl;
        this.folder = folder;
        sniffer = new ProcessBuilder("dht-sniffer", "--peers")
                .redirectError(ProcessBuilder.Redirect.INHERIT).start();
    }

    private void listen() throws IOException {
        var heard = new BufferedReader(new InputStreamReader(sniffer.getInputStream(), US_ASCII));
        List<String> lines = new ArrayList<>(); // each is "HASH" or "HASH ip:port"
        for (String line = heard.readLine(); line != null; line = heard.readLine()) {
            lines.add(line);
            if (lines.size() == BATCH || !heard.ready()) {
                offer(lines);
                lines.clear();
            }
        }
        throw new IOException("dht-sniffer has ended");
    }

    private void offer(List<String> lines) {
        var hashes = lines.stream().map(line -> line.split(" ")[0]).collect(Collectors.toList());
        unlessFull(() -> {
            for (boolean isNew : crawl.offerMany(hashes, lines, Terms.DEFAULT)) {
                queued.addAndGet(isNew ? 1 : 0);
            }
        });
    }

    /** A full store is no reason to stop: the fetches go on, and make room. */
    private static void unlessFull(Runnable call) {
        try {
            call.run();
        } catch (SeenException error) {
            if (error.status() != SeenException.Status.FULL) {
                throw error;
            }
            System.err.println("Crawler: " + error.getMessage());
        }
    }

    private void work() throws IOException, InterruptedException {
        for (Task task : crawl.tasks(Terms.DEFAULT)) {
            try {
                fetch(task);
            } catch (IOException | InterruptedException error) {
                task.putBack(); // a stop or a failed disk is not the task's fault
                throw error;
            }
        }
    }

    private void fetch(Task task) throws IOException, InterruptedException {
        Process child = new ProcessBuilder("fetch-metadata", "--folder", folder, "--",
                argument(task.item()), argument(task.payload())).start();
        try {
            int status = child.waitFor(); // it prints only a few lines, which fit in the pipes
            String hashes = new String(child.getInputStream().readAllBytes(), US_ASCII);
            String reason = new String(child.getErrorStream().readAllBytes(), US_ASCII).strip();
            if (status == 0) {
                fetched.incrementAndGet();
                // Only now, so that a crash loses nothing. A hybrid's other hash is recorded too.
                unlessFull(task::done);
                unlessFull(() -> crawl.addMany(List.of(hashes.split("\n"))));
            } else if (status == DISK_FAILED) {
                throw new IOException(reason);
            } else if (status == AFTER_SIGINT || status == AFTER_SIGTERM) {
                task.putBack(); // Ctrl-C reaches the children too
            } else {
                failed.incrementAndGet();
                task.fail(reason); // it comes back later, on any host
            }
        } finally {
            child.destroy();
        }
    }

    /** Anyone may have offered these bytes, and an argument cannot have a NUL or be very long. */
    private static String argument(byte[] bytes) {
        return new String(bytes, 0, Math.min(bytes.length, 1000), US_ASCII).replace('\0', '?');
    }

    private void start(Loop loop) {
        threads.execute(() -> {
            try {
                loop.run();
            } catch (IOException | InterruptedException | RuntimeException error) {
                if (!threads.isShutdown()) {
                    failures.add(error);
                }
            }
        });
    }

    /** Prints the rates until a thread fails, and returns that failure. */
    private Exception run(int fetches) throws InterruptedException {
        Runtime.getRuntime().addShutdownHook(new Thread(this::stop));
        start(this::listen);
        for (int i = 0; i < fetches; i++) {
            start(this::work);
        }
        Exception failure;
        while ((failure = failures.poll(REPORT_SECONDS, TimeUnit.SECONDS)) == null) {
            System.err.printf("Crawler: a second: %.1f queued, %.1f fetched, %.1f failed%n",
                    rate(queued), rate(fetched), rate(failed));
        }
        return failure;
    }

    private static double rate(AtomicLong count) {
        return (double) count.getAndSet(0) / REPORT_SECONDS;
    }

    /** The JVM runs this at SIGINT, at SIGTERM and at an exit. */
    private void stop() {
        threads.shutdownNow(); // it interrupts each thread, which then puts its task back
        sniffer.destroy();
        try {
            boolean clean = threads.awaitTermination(STOP_SECONDS, TimeUnit.SECONDS);
            System.err.println(clean ? "Crawler: stopped" : "Crawler: could not stop cleanly");
        } catch (InterruptedException error) {
            Thread.currentThread().interrupt();
        }
        crawl.close();
    }

    public static void main(String[] args) throws InterruptedException {
        if (args.length != 3 || !args[2].matches("[1-9][0-9]{0,3}")) {
            System.err.println("usage: Crawler ADDRESS FOLDER THREADS");
            System.exit(2);
        }
        Exception failure;
        try {
            // It never creates the filter, so that a filter which Redis has lost is an error.
            Filter crawl = Filter.open(args[0], PATIENT);
            // A crawler hears more than it can fetch, so the coldest entries must make room.
            crawl.setQueuePolicy(Terms.DEFAULT.order(QueuePolicy.Order.HOTTEST));
            failure = new Crawler(crawl, args[1]).run(Integer.parseInt(args[2]));
        } catch (IOException | SeenException error) {
            failure = error;
        }
        System.err.println("Crawler: " + failure.getMessage());
        System.exit(1);
    }
}
