import java.io.IOException;
import java.nio.charset.StandardCharsets;

import seen.Filter;
import seen.Task;
import seen.Terms;

/**
 * A crawler's worker: takes what was offered, on any host, and runs {@code COMMAND HASH PEER} for
 * each. A torrent is recorded only once that succeeds; otherwise it comes back after a back-off.
 *
 * <pre>
 * java -cp seen.jar Worker.java 'redis://host#crawl' ./fetch-metadata
 * </pre>
 *
 * <p>Whatever hears the announces calls {@code crawl.offer(hash, peer, Terms.DEFAULT)}.
 */
public final class Worker {
    private Worker() {
    }

    private static boolean fetch(String command, Task task)
            throws IOException, InterruptedException {
        String hash = new String(task.item(), StandardCharsets.UTF_8);
        String peer = new String(task.payload(), StandardCharsets.UTF_8);
        return new ProcessBuilder(command, hash, peer).inheritIO().start().waitFor() == 0;
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        if (args.length != 2) {
            System.err.println("usage: Worker ADDRESS COMMAND");
            System.exit(2);
        }
        try (Filter crawl = Filter.open(args[0])) {
            for (Task task : crawl.tasks(Terms.DEFAULT)) {
                try (task) { // fails it, unless it is done
                    if (fetch(args[1], task)) {
                        task.done();
                    }
                }
            }
        }
    }
}
