import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.List;
import java.util.Scanner;

import seen.Filter;

/** Answers requests to add as seen-bench does: {@code Driver SEEN-BENCH SUBJECT ADDRESS ...}. */
public final class Driver {
    private Driver() {
    }

    private static int countNew(Filter crawl, List<String> batch) {
        if (batch.size() == 1) {
            return crawl.add(batch.get(0)) ? 1 : 0;
        }
        int count = 0;
        for (boolean isNew : crawl.addMany(batch)) {
            count += isNew ? 1 : 0;
        }
        return count;
    }

    private static void answer(String bench, Filter crawl, Scanner requests) throws IOException {
        String[] words = requests.nextLine().split(" ");
        Process maker =
                new ProcessBuilder(bench, "lines", words[1], words[2], words[3], words[4]).start();
        List<String> items =
                List.of(new String(maker.getInputStream().readAllBytes(), UTF_8).split("\n"));
        String fresh = new String(maker.getErrorStream().readAllBytes(), UTF_8).trim();
        int size = Integer.parseInt(words[5]);
        System.gc(); // or the timed part would copy a million young strings
        System.out.println("{}");
        requests.nextLine();
        long reported = 0;
        long started = System.nanoTime();
        for (int at = 0; at < items.size(); at += size) {
            reported += countNew(crawl, items.subList(at, Math.min(at + size, items.size())));
        }
        System.out.printf("{\"elapsed_ns\":%d,\"items\":%d,\"fresh\":%s,\"reported_new\":%d}%n",
                System.nanoTime() - started, items.size(), fresh, reported);
    }

    public static void main(String[] args) throws IOException {
        try (Filter crawl = Filter.open(args[2]); Scanner requests = new Scanner(System.in)) {
            System.out.println("{}");
            while (requests.hasNextLine()) {
                answer(args[0], crawl, requests);
            }
        }
    }
}
