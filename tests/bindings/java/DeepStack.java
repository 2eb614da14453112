import java.time.Duration;

import seen.Filter;
import seen.Terms;

/** Uses a filter from the very end of a thread's stack, and prints how many adds were new. */
public final class DeepStack {
    private static final int DEPTHS = 40;
    private static final int FRAMES_BETWEEN = 50;

    private static Filter crawl;
    private static int frames;
    private static int depths;
    private static int wins;

    private DeepStack() {
    }

    private static void work(String address) {
        crawl.offer("task" + depths, null, Terms.DEFAULT);
        crawl.take(1, Terms.DEFAULT).forEach(task -> task.done());
        crawl.claim("lease", Duration.ofHours(1), Duration.ZERO).close();
        crawl.info();
        crawl.queueInfo();
        Filter.open(address).close();
        wins += crawl.add("item" + depths) ? 1 : 0;
        depths++;
    }

    /** Works on the way back up, so the first try has no stack at all. */
    private static void descend(String address) {
        try {
            descend(address);
        } catch (StackOverflowError expected) {
            frames = 0;
        }
        if (depths <= DEPTHS && frames++ % FRAMES_BETWEEN == 0) {
            work(address);
        }
    }

    public static void main(String[] args) throws InterruptedException {
        crawl = Filter.open(args[0]);
        // A class whose initializer overflows the stack can never be used, so load them all now.
        work(args[0]);
        work(args[0]);
        Thread thread = new Thread(null, () -> descend(args[0]), "deep", 512 << 10);
        thread.start();
        thread.join();
        crawl.close();
        System.out.println(wins);
    }
}
