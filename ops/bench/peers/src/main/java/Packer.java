import com.dynatrace.hash4j.hashing.Hashing;
import com.github.luben.zstd.ZstdCompressCtx;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.*;

/** Makes the blocks of Tidemark's src/format/packed_block.rs, with one compressor and two buffers for all of them. */
class Packer {
    static final int FULL_BLOCK_BYTES = 256 << 10;
    private static final byte VERSION = 1;

    private final ZstdCompressCtx zstd = new ZstdCompressCtx().setLevel(1);
    private final ByteBuffer plain = ByteBuffer.allocate(FULL_BLOCK_BYTES);
    private final byte[] compressed = new byte[2 * FULL_BLOCK_BYTES];

    Row pack(long slice, List<Row> rows) {
        plain.clear();
        for (Row row : rows) {
            // Postcard doubles a signed number that is not negative, and puts a 1 before a value that is present.
            varint(2 * row.time());
            varint(row.id().length).put(row.id());
            varint(2 * row.writtenMicros()).put((byte) 1);
            varint(row.item().length).put(row.item());
        }
        compressed[0] = VERSION;
        int length = zstd.compressByteArray(compressed, 1, compressed.length - 1, plain.array(), 0, plain.position());
        byte[] block = Arrays.copyOf(compressed, 1 + length);
        var hash = Hashing.xxh3_128().hashBytesTo128Bits(block);
        String id = HexFormat.of().toHexDigits(hash.getMostSignificantBits()) + HexFormat.of().toHexDigits(hash.getLeastSignificantBits());
        return new Row(slice, id.getBytes(StandardCharsets.UTF_8), block, rows.getFirst().writtenMicros());
    }

    private ByteBuffer varint(long number) {
        for (; number >= 0x80; number >>>= 7) plain.put((byte) (number | 0x80));
        return plain.put((byte) number);
    }
}
