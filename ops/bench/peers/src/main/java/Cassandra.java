import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.oss.driver.api.core.config.DefaultDriverOption;
import com.datastax.oss.driver.api.core.config.DriverConfigLoader;
import com.datastax.oss.driver.api.core.cql.*;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Semaphore;

/** Sends unlogged batches without waiting, and joins small ones by the limits in Tidemark's src/series/write/plan.rs. */
class Cassandra {
    private static final int IN_FLIGHT = 64, MAX_SHARED_BYTES = 5 << 10, MAX_SHARED_PARTITIONS = 10;
    static final CqlSession SESSION = CqlSession.builder().withLocalDatacenter("datacenter1").withKeyspace("bench_peer")
        .addContactPoint(new InetSocketAddress("127.0.0.1", Stores.port("CASSANDRA_PORT", 9042)))
        .withConfigLoader(DriverConfigLoader.programmaticBuilder()
            // Tidemark speaks version 4 too. Version 5 would cost both ends a checksum of every frame.
            .withString(DefaultDriverOption.PROTOCOL_VERSION, "V4")
            .withString(DefaultDriverOption.REQUEST_CONSISTENCY, "LOCAL_QUORUM")
            .withBoolean(DefaultDriverOption.METADATA_SCHEMA_ENABLED, false)
            .withDuration(DefaultDriverOption.REQUEST_TIMEOUT, Duration.ofSeconds(60)).build())
        .build();

    private final Semaphore permits = new Semaphore(IN_FLIGHT);
    private final List<BatchableStatement<?>> shared = new ArrayList<>();
    private int sharedBytes, sharedPartitions;
    private volatile Throwable failure;

    /** Takes statements for one partition. Any two partitions may share a request, because the benchmark has one node. */
    void write(List<BatchableStatement<?>> statements, int bytes) {
        if (bytes >= MAX_SHARED_BYTES * 3 / 4) {
            send(statements);
            return;
        }
        if (sharedBytes + bytes > MAX_SHARED_BYTES || sharedPartitions == MAX_SHARED_PARTITIONS) sendShared();
        shared.addAll(statements);
        sharedBytes += bytes;
        sharedPartitions++;
    }

    void sendShared() {
        if (!shared.isEmpty()) send(shared);
        shared.clear();
        sharedBytes = sharedPartitions = 0;
    }

    private void send(List<BatchableStatement<?>> statements) {
        Statement<?> request = statements.size() == 1 ? statements.getFirst() : BatchStatement.newInstance(BatchType.UNLOGGED, statements);
        permits.acquireUninterruptibly();
        SESSION.executeAsync(request).whenComplete((_, error) -> {
            if (error != null) failure = error;
            permits.release();
        });
    }

    /** Returns once all that was sent is acknowledged. */
    void await() {
        permits.acquireUninterruptibly(IN_FLIGHT);
        permits.release(IN_FLIGHT);
        if (failure != null) throw new IllegalStateException(failure);
    }
}
