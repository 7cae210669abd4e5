import static java.nio.charset.StandardCharsets.UTF_8;

import com.datastax.oss.driver.api.core.cql.*;
import com.dynatrace.hash4j.hashing.*;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;

/** Buffers rows, and writes them with the addresses, statements, batches and index entries of Tidemark's src/series/. */
class Table {
    record Layout(long bucketMillis, int shards, boolean isPacked) {}

    private record Partition(String index, long bucket, short shard) {}
    private record IndexEntry(String table, String index, long bucket) {}

    private static final int MAX_BATCH_BYTES = 100 << 10, SLICES_IN_A_BUCKET = 16;
    private static final Hasher64 XXH3 = Hashing.xxh3_64();
    private static final ByteBuffer NO_TTL = ByteBuffer.allocate(4), NEVER_EXPIRES = bytes(1L << 40);
    private static final Set<IndexEntry> LISTED = ConcurrentHashMap.newKeySet();

    private final Cassandra cassandra;
    private final String name;
    private final Layout layout;
    private final PreparedStatement put, delete, putBucket;
    private final Map<Partition, List<Row>> partitions = new HashMap<>();
    private final Packer packer;
    private long writtenMicros = System.currentTimeMillis() * 1000;

    Table(Cassandra cassandra, String name, String buckets, Layout layout) {
        this.cassandra = cassandra;
        this.name = name;
        this.layout = layout;
        packer = layout.isPacked ? new Packer() : null;
        String where = " WHERE idx = ? AND bucket = ? AND shard = ? AND time = ? AND id = ?";
        put = Cassandra.SESSION.prepare("UPDATE " + name + " USING TIMESTAMP ? AND TTL ? SET item = ?" + where);
        delete = Cassandra.SESSION.prepare("DELETE FROM " + name + " USING TIMESTAMP ?" + where);
        putBucket = Cassandra.SESSION.prepare("INSERT INTO " + buckets + " (name, idx, bucket) VALUES (?, ?, ?) USING TIMESTAMP ? AND TTL ?");
    }

    void add(String index, long time, String id, byte[] item) {
        Row row = new Row(time, id.getBytes(UTF_8), item, ++writtenMicros);
        short shard = layout.shards == 1 ? 0 : (short) Long.remainderUnsigned(XXH3.hashBytesToLong(row.id()), layout.shards);
        partitions.computeIfAbsent(new Partition(index, time - time % layout.bucketMillis, shard), _ -> new ArrayList<>()).add(row);
    }

    void send() {
        partitions.forEach((partition, rows) -> {
            List<Row> stored = layout.isPacked ? blocks(partition, lastWrites(rows)) : lastWrites(rows);
            write(partition, stored);
            if (LISTED.add(new IndexEntry(name, partition.index, partition.bucket))) {
                var entry = bind(putBucket, bytes(name), bytes(partition.index), bytes(partition.bucket), NEVER_EXPIRES, NO_TTL);
                cassandra.write(List.of(entry), Row.OVERHEAD_BYTES);
            }
        });
        partitions.clear();
        cassandra.sendShared();
    }

    /** Sorts the rows, and leaves the last write of each. */
    private static List<Row> lastWrites(List<Row> rows) {
        rows.sort(null);
        int kept = 0;
        for (int at = 0; at < rows.size(); at++) {
            if (at + 1 == rows.size() || rows.get(at).compareTo(rows.get(at + 1)) != 0) rows.set(kept++, rows.get(at));
        }
        return rows.subList(0, kept);
    }

    private List<Row> blocks(Partition partition, List<Row> rows) {
        long length = layout.bucketMillis / SLICES_IN_A_BUCKET;
        List<Row> blocks = new ArrayList<>();
        for (int from = 0, to = 0; from < rows.size(); from = to) {
            long slice = partition.bucket + (rows.get(from).time() - partition.bucket) / length * length;
            int bytes = rows.get(to++).bytes();
            while (to < rows.size() && rows.get(to).time() < slice + length && (bytes += rows.get(to).bytes()) <= Packer.FULL_BLOCK_BYTES) to++;
            blocks.add(packer.pack(slice, rows.subList(from, to)));
        }
        return blocks;
    }

    /** Binds at the last moment, so that the statements die young. */
    private void write(Partition partition, List<Row> rows) {
        ByteBuffer index = bytes(partition.index), bucket = bytes(partition.bucket), shard = ByteBuffer.allocate(2).putShort(0, partition.shard);
        List<BatchableStatement<?>> batch = new ArrayList<>();
        int bytes = 0;
        for (Row row : rows) {
            if (bytes > 0 && bytes + row.bytes() > MAX_BATCH_BYTES) {
                cassandra.write(batch, bytes);
                batch.clear();
                bytes = 0;
            }
            ByteBuffer written = bytes(row.writtenMicros()), time = bytes(row.time()), id = ByteBuffer.wrap(row.id());
            batch.add(row.item() == null
                ? bind(delete, written, index, bucket, shard, time, id)
                : bind(put, written, NO_TTL, ByteBuffer.wrap(row.item()), index, bucket, shard, time, id));
            bytes += row.bytes();
        }
        cassandra.write(batch, bytes);
    }

    /** Binds bytes, which skips the driver's codec look-ups. */
    private static BoundStatement bind(PreparedStatement statement, ByteBuffer... values) {
        var bound = statement.boundStatementBuilder();
        for (int at = 0; at < values.length; at++) bound = bound.setBytesUnsafe(at, values[at]);
        return bound.build();
    }

    private static ByteBuffer bytes(String text) { return ByteBuffer.wrap(text.getBytes(UTF_8)); }
    private static ByteBuffer bytes(long number) { return ByteBuffer.allocate(8).putLong(0, number); }
}
