import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;

import seen.RedisBloomFilter;

/** Prints the new lines of standard input, as a user of the old class would. */
public final class Dedup {
    private Dedup() {
    }

    public static void main(String[] args) {
        RedisBloomFilter filter = new RedisBloomFilter(args[0]);
        PrintStream out = new PrintStream(System.out, true, UTF_8);
        new BufferedReader(new InputStreamReader(System.in, UTF_8)).lines().forEach(line -> {
            if (!filter.contains(line)) {
                filter.add(line);
                out.println(line);
            }
        });
    }
}
