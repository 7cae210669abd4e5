import java.io.IOException;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.util.Utf8;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;

/** Reads what a window needs of schemas/view.avsc. It takes that schema for granted, which is quicker than a datum reader. */
class AvroViews extends AbstractDeserializationSchema<View> {
    /** Confluent's framing is a zero and the schema's id. */
    private static final int FRAMING_BYTES = 5;

    private transient BinaryDecoder decoder;
    private transient Utf8 page;

    @Override public View deserialize(byte[] record) throws IOException {
        decoder = DecoderFactory.get().binaryDecoder(record, FRAMING_BYTES, record.length - FRAMING_BYTES, decoder);
        View view = new View();
        decoder.skipString();  // id
        view.time = decoder.readLong();
        page = decoder.readString(page);
        view.page = page.toString();
        decoder.skipString();  // user
        if (decoder.readIndex() == 1) decoder.skipString();  // referrer
        decoder.skipString();  // agent
        decoder.readInt();  // status
        view.bytes = decoder.readLong();
        return view;
    }
}
