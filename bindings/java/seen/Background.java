package seen;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Threads that never keep a program running, and what must happen when it exits. */
final class Background {
    private static final Map<Object, Runnable> AT_EXIT = new ConcurrentHashMap<>();
    private static volatile boolean exiting;

    static {
        try {
            Runtime.getRuntime().addShutdownHook(new Thread(Background::exit, "seen-exit"));
        } catch (IllegalStateException tooLate) {
            // The hooks have started, and this is a call from one of them.
            exiting = true;
        }
    }

    private Background() {
    }

    private static void exit() {
        exiting = true;
        AT_EXIT.values().forEach(Runnable::run);
    }

    static boolean isExiting() {
        return exiting;
    }

    static void atExit(Object key, Runnable action) {
        AT_EXIT.put(key, action);
    }

    static void cancel(Object key) {
        AT_EXIT.remove(key);
    }

    /**
     * An interrupt must make the work return. A thread must not be inside the library when the
     * process's exit frees OpenSSL, so the exit waits for it.
     */
    static void start(String name, Runnable work) {
        Thread thread = new Thread(() -> {
            try {
                work.run();
            } finally {
                cancel(Thread.currentThread());
            }
        }, name);
        thread.setDaemon(true);
        atExit(thread, () -> stop(thread));
        thread.start();
    }

    private static void stop(Thread thread) {
        thread.interrupt();
        try {
            thread.join();
        } catch (InterruptedException interrupt) {
            Thread.currentThread().interrupt();
        }
    }
}
