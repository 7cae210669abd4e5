/** One write to a table. A null item deletes the row. */
record Row(long time, byte[] id, byte[] item, long writtenMicros) implements Comparable<Row> {
    /** Tidemark counts this much for a row beside its id and item. */
    static final int OVERHEAD_BYTES = 72;

    int bytes() { return OVERHEAD_BYTES + id.length + (item == null ? 0 : item.length); }

    @Override public int compareTo(Row other) {
        return time != other.time ? Long.compare(time, other.time) : java.util.Arrays.compareUnsigned(id, other.id);
    }
}
