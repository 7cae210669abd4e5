import io.lettuce.core.RedisClient;
import io.lettuce.core.api.StatefulRedisConnection;
import java.util.*;
import java.util.concurrent.CompletableFuture;

/** The four analyzers, as pre-aggregated and pipelined Redis commands. They count at least once, which is less than Tidemark promises. */
class Analyzers implements AutoCloseable {
    private static final double LOG_GAMMA = Math.log(1.01 / 0.99);

    private record Slot(String key, long bucket) {}
    private static class Cell { long views; final List<String> users = new ArrayList<>(); }

    private final RedisClient client = RedisClient.create("redis://127.0.0.1:" + Stores.port("REDIS_PORT", 6379));
    private final StatefulRedisConnection<String, String> redis = client.connect();
    private final Map<Slot, Cell> pages = new HashMap<>();
    private final Map<Long, Long> bins = new HashMap<>();
    private final Set<Slot> expiring = new HashSet<>();
    private final List<CompletableFuture<?>> replies = new ArrayList<>();

    Analyzers() { redis.setAutoFlushCommands(false); }

    void add(View view) {
        Cell cell = pages.computeIfAbsent(new Slot(view.page, view.time / 60_000), _ -> new Cell());
        cell.views++;
        cell.users.add(view.user);
        bins.merge(view.time / 60_000 * 10_000 + 5_000 + (long) Math.ceil(Math.log(view.latency) / LOG_GAMMA), 1L, Long::sum);
    }

    void send() {
        await();
        var commands = redis.async();
        pages.forEach((slot, cell) -> {
            String counter = "peer:counter:" + slot.key + ":" + slot.bucket, visitors = "peer:uv:" + slot.key + ":" + slot.bucket;
            replies.add(commands.incrby(counter, cell.views).toCompletableFuture());
            replies.add(commands.pfadd(visitors, cell.users.toArray(String[]::new)).toCompletableFuture());
            replies.add(commands.zincrby("peer:topk:" + slot.bucket, cell.views, slot.key).toCompletableFuture());
            if (expiring.add(slot)) {
                commands.expire(counter, 3600);
                commands.expire(visitors, 3600);
            }
        });
        bins.forEach((bin, count) -> replies.add(commands.hincrby("peer:latency:" + bin / 10_000, "" + bin % 10_000, count).toCompletableFuture()));
        redis.flushCommands();
        pages.clear();
        bins.clear();
    }

    void await() {
        replies.forEach(CompletableFuture::join);
        replies.clear();
    }

    @Override public void close() { client.shutdownAsync(); }
}
