import java.io.*;
import java.nio.charset.StandardCharsets;

/** Applies the change feed of events.py from standard input, with nothing but a Cassandra client. */
class BareChanges {
    /** Tidemark's batches have about as many changes under a backlog. */
    private static final int BATCH_CHANGES = 40_000;
    private static final String BEFORE = ",\"before\":", AFTER = ",\"after\":";

    public static void main(String[] args) throws IOException {
        var cassandra = new Cassandra();
        var table = new Table(cassandra, "series_events", "buckets_series_events", new Table.Layout(10_000, 1, false));
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        int count = 0;
        for (String change; (change = input.readLine()) != null; ) {
            int split = change.indexOf(AFTER);
            String before = change.substring(change.indexOf(BEFORE) + BEFORE.length(), split);
            if (!before.equals("null")) {
                View moved = View.parse(before.getBytes(StandardCharsets.UTF_8));
                table.add("", moved.time, moved.id, null);
            }
            View view = View.parse(change.substring(split + AFTER.length(), change.length() - 1).getBytes(StandardCharsets.UTF_8));
            table.add("", view.time, view.id, view.json);
            if (++count % BATCH_CHANGES == 0) table.send();
        }
        table.send();
        cassandra.await();
        System.exit(0);
    }
}
