import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.UUID;

import redis.clients.jedis.JedisPooled;
import redis.clients.jedis.exceptions.JedisException;
import redis.clients.jedis.util.SafeEncoder;

/**
 * Runs a command once for each line of standard input, across any number of workers. A line is
 * recorded only when its command succeeds, so a failure or a crash loses nothing.
 *
 * <pre>
 * seen serve filters/ &amp;
 * java -cp 'lib/*' Worker.java redis://127.0.0.1:6390 crawl ./fetch &lt; hashes.txt
 * </pre>
 *
 * lib/ holds Jedis (tested with 4.4.8) and its dependencies.
 */
public final class Worker {
    private static final long LEASE_MS = 5 * 60_000; // longer than any job takes
    private static final long COOLDOWN_MS = 60_000;
    private static final int TIMEOUT_MS = 30_000; // longer than the server's --timeout

    private final JedisPooled jedis;
    private final String key;
    private final String command;
    private final String owner = UUID.randomUUID().toString();

    private Worker(JedisPooled jedis, String key, String command) {
        this.jedis = jedis;
        this.key = key;
        this.command = command;
    }

    private Object lease(String verb, long ms, String item) {
        List<?> answers = (List<?>) jedis.sendCommand(
                () -> SafeEncoder.encode(verb), key, owner, Long.toString(ms), item);
        if (answers.get(0) instanceof JedisException) {
            throw (JedisException) answers.get(0);
        }
        return answers.get(0);
    }

    /** Returns what became of the item. */
    private String handle(String item) throws IOException, InterruptedException {
        String answer = SafeEncoder.encode((byte[]) lease("SEEN.CLAIM", LEASE_MS, item));
        if (!answer.equals("claimed")) {
            return answer;
        }
        Process job = new ProcessBuilder(command, item)
                .redirectOutput(ProcessBuilder.Redirect.INHERIT)
                .redirectError(ProcessBuilder.Redirect.INHERIT)
                .start();
        job.getOutputStream().close();
        if (job.waitFor() != 0) {
            lease("SEEN.RELEASE", COOLDOWN_MS, item);
            return "failed";
        }
        jedis.bfAdd(key, item); // also ends the lease
        return "done";
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        if (args.length != 3) {
            System.err.println("usage: Worker URL KEY COMMAND < lines");
            System.exit(2);
        }
        try (JedisPooled jedis = new JedisPooled(URI.create(args[0]), TIMEOUT_MS);
                BufferedReader lines = new BufferedReader(
                        new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            Worker worker = new Worker(jedis, args[1], args[2]);
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                System.err.println(worker.handle(line) + " " + line);
            }
        }
    }
}
