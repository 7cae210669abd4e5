import com.google.protobuf.CodedInputStream;
import com.google.protobuf.WireFormat;
import java.io.IOException;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;

/** Reads what a window needs of schemas/view.proto. A generated class would also build the strings that no job uses. */
class ProtobufViews extends AbstractDeserializationSchema<View> {
    /** Confluent's framing is a zero, the schema's id, and another zero for the schema's first message. */
    private static final int FRAMING_BYTES = 6;
    private static final int TS = 2, PAGE = 3, BYTES = 8;

    @Override public View deserialize(byte[] record) throws IOException {
        var fields = CodedInputStream.newInstance(record, FRAMING_BYTES, record.length - FRAMING_BYTES);
        View view = new View();
        for (int tag; (tag = fields.readTag()) != 0; ) {
            switch (WireFormat.getTagFieldNumber(tag)) {
                case TS -> view.time = fields.readInt64();
                case PAGE -> view.page = fields.readString();
                case BYTES -> view.bytes = fields.readInt64();
                default -> fields.skipField(tag);
            }
        }
        return view;
    }
}
