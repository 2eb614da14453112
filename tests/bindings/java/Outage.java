import java.time.Duration;
import java.util.List;

import seen.Filter;
import seen.Options;
import seen.SeenException;

/** Adds the items that follow an address in one batch, and prints what its failure holds. */
public final class Outage {
    private Outage() {
    }

    public static void main(String[] args) {
        try (Filter crawl = Filter.open(args[0], new Options().timeout(Duration.ofSeconds(1)))) {
            crawl.addMany(List.of(args).subList(1, args.length));
        } catch (SeenException error) {
            System.out.println(error.status() + " " + error.answers() + " " + error.unknown());
        }
    }
}
