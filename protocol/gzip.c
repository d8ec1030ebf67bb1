#include "protocol/gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#define GZIP_WINDOW_BITS (16 + MAX_WBITS)

bool gzip_inflate_beginning(const void *data, size_t size, size_t size_max, Buffer *plain)
{
    z_stream stream = {.next_in = data, .avail_in = (uInt)MIN(size, size_max)};
    uint8_t piece[4 * KIB];
    int r = inflateInit2(&stream, GZIP_WINDOW_BITS);

    while (r == Z_OK && stream.total_out < size_max) {
        stream.next_out = piece;
        stream.avail_out = (uInt)MIN(sizeof(piece), size_max - stream.total_out);
        r = inflate(&stream, Z_SYNC_FLUSH);
        buffer_append(plain, piece, (size_t)(stream.next_out - piece));
    }
    inflateEnd(&stream);
    return r == Z_BUF_ERROR && size < size_max;
}
