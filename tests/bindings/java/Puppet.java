import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Scanner;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

import seen.Filter;
import seen.Lease;
import seen.OnError;
import seen.Options;
import seen.RedisBloomFilter;
import seen.SeenException;
import seen.Task;
import seen.Terms;

/**
 * Makes the calls that standard input names, so that a test can break the store between them. The
 * arguments are an address and options. Each call prints its result, or its failure's status.
 */
public final class Puppet {
    private final String address;
    private final Options options = new Options().timeout(Duration.ofMillis(500));
    private final List<Lease> leases = new ArrayList<>();
    private final List<Task> tasks = new ArrayList<>();
    private volatile Filter crawl;
    private RedisBloomFilter standIn;
    private SeenException failure;

    private Puppet(String[] args) {
        address = args[0];
        for (int i = 1; i < args.length; i += 2) {
            if (args[i].equals("onError")) {
                options.onError(OnError.valueOf(args[i + 1]));
            } else if (args[i].equals("retryFor")) {
                options.retryFor(millis(args[i + 1]));
            } else {
                options.renewFor(millis(args[i + 1]));
            }
        }
    }

    private static Duration millis(String text) {
        return Duration.ofMillis(Long.parseLong(text));
    }

    private Object call(String verb, List<String> words) {
        switch (verb) {
            case "open":
                crawl = Filter.open(address, options);
                return "ok";
            case "standIn":
                standIn = standIn != null ? standIn : new RedisBloomFilter(address, options);
                return standIn.contains(words.get(0));
            case "add":
                return Arrays.toString(crawl.addMany(words));
            case "contains":
                return Arrays.toString(crawl.containsMany(words));
            case "answers":
                return failure.answers() + " " + failure.unknown();
            case "claim":
                leases.add(crawl.claim(words.get(0), millis(words.get(1)), Duration.ZERO));
                return leases.get(leases.size() - 1).granted();
            case "offer":
                return Arrays.toString(crawl.offerMany(words, null, Terms.DEFAULT));
            case "reason":
                return Arrays.toString(crawl.entries().list(1).get(0).reason().chars().toArray());
            case "take":
                tasks.addAll(crawl.take(100, Terms.DEFAULT.lease(millis(words.get(0)))));
                return tasks.size();
            case "done":
                return leases.stream().filter(Lease::done).count()
                        + tasks.stream().filter(Task::done).count();
            case "tasks":
                return crawl.tasks(Terms.DEFAULT).iterator().hasNext();
            default:
                throw new IllegalArgumentException(verb);
        }
    }

    private void answer(List<String> words) {
        Object result;
        try {
            result = call(words.get(0), words.subList(1, words.size()));
        } catch (SeenException error) {
            failure = error;
            result = error.status();
        } catch (RuntimeException error) {
            result = error;
        }
        System.out.println(result + (Thread.interrupted() ? " interrupted" : ""));
    }

    public static void main(String[] args) {
        Puppet puppet = new Puppet(args);
        ExecutorService worker = Executors.newSingleThreadExecutor();
        Future<?> latest = null;
        for (Scanner input = new Scanner(System.in); input.hasNextLine();) {
            List<String> words = List.of(input.nextLine().split(" "));
            if (words.get(0).equals("interrupt")) {
                latest.cancel(true);
            } else if (words.get(0).equals("close")) {
                puppet.crawl.close();
            } else {
                latest = worker.submit(() -> puppet.answer(words));
            }
        }
        worker.shutdown();
    }
}
