import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import redis.clients.jedis.AbstractPipeline;
import redis.clients.jedis.AbstractTransaction;
import redis.clients.jedis.RedisClient;
import redis.clients.jedis.Response;
import redis.clients.jedis.exceptions.JedisException;

/** Jedis at its defaults. test_current_clients.py describes what a worker does. */
final class Worker {
    private final RedisClient client;
    private final String key;
    private final String mode;
    private final List<String> won = new ArrayList<>();

    private Worker(RedisClient client, String key, String mode) {
        this.client = client;
        this.key = key;
        this.mode = mode;
    }

    private List<Response<List<Boolean>>> sendTogether(List<String> items) {
        List<Response<List<Boolean>>> responses = new ArrayList<>();
        if (mode.equals("pipeline")) {
            try (AbstractPipeline pipeline = client.pipelined()) {
                items.forEach(item -> responses.add(pipeline.bfMAdd(key, item)));
            }
        } else {
            try (AbstractTransaction transaction = client.multi()) {
                items.forEach(item -> responses.add(transaction.bfMAdd(key, item)));
                transaction.exec();
            }
        }
        return responses;
    }

    /** Takes each item off the list as it gets its answer. */
    private void add(List<String> items) {
        if (mode.equals("add")) {
            note(items, 0, client.bfAdd(key, items.get(0)));
        } else if (mode.equals("madd")) {
            client.bfMAdd(key, items.toArray(new String[0])).forEach(each -> note(items, 0, each));
        } else {
            JedisException failure = null;
            int failed = 0;
            for (Response<List<Boolean>> response : sendTogether(items)) {
                try {
                    note(items, failed, response.get().get(0));
                } catch (JedisException error) {
                    failure = error;
                    failed++;
                }
            }
            if (failure != null) {
                throw failure;
            }
        }
    }

    private void note(List<String> items, int index, boolean isNew) {
        String item = items.remove(index);
        if (isNew) {
            won.add(item);
        }
    }

    public static void main(String[] arguments) throws IOException, InterruptedException {
        BufferedReader lines =
                new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        try (RedisClient client = RedisClient.create("127.0.0.1", Integer.parseInt(arguments[0]))) {
            for (String line = lines.readLine(); line != null; line = lines.readLine()) {
                Worker worker = new Worker(client, arguments[1], arguments[2]);
                List<String> items = new ArrayList<>(List.of(line.split(" ")));
                while (!items.isEmpty()) {
                    try {
                        worker.add(items);
                    } catch (JedisException error) {
                        System.out.println("error " + error);
                        Thread.sleep(100);
                    }
                }
                System.out.println("won " + String.join(" ", worker.won));
            }
        }
    }
}
