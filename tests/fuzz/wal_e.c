/* The parsers of what WAL-E wrote. */
#include "backup/format/wal_e.h"

#include "tests/fuzz/target.h"

static err *count_bytes(void *count, const void *data, size_t length)
{
    (void)data;
    *(size_t *)count += length;
    return NULL;
}

/* SIZE_MAX if the input is refused. */
static size_t decode_in_pieces(const buf *input, size_t piece)
{
    size_t count = 0;
    decoder *d = decoder_new(CODEC_LZO, (sink){count_bytes, &count});
    err *e = NULL;
    for (size_t at = 0; at < input->length && !e; at += piece)
        e = sink_write(decoder_sink(d), input->data + at, MIN(piece, input->length - at));
    bool is_sound = err_succeeded(e ? e : decoder_finish(d));
    decoder_free(d);
    return is_sound ? count : SIZE_MAX;
}

static void parse_lzop(buf *input)
{
    require(decode_in_pieces(input, MIB) == decode_in_pieces(input, 3));
}

/* What lzop makes of a hundred letters, and with --crc32 of one. */
static void lzop_seed(unsigned number, buf *out)
{
    static const char packed[] = "\x89\x4c\x5a\x4f\x00\x0d\x0a\x1a\x0a\x10\x40\x20\xa0\x09\x40\x01\x05\x03"
                                 "\x00\x00\x0d\x00\x00\x00\x00\x6b\x36\x8f\xc4\x00\x00\x00\x00\x00\x2d\x50"
                                 "\x03\x64\x00\x00\x00\x64\x00\x00\x00\x22\x7a\x47\x25\xe5\x02\x61\x61\x61"
                                 "\x61\x61\x20\x2b\x10\x00\x00\x01\x61\x61\x61\x61\x61\x61\x61\x61\x61\x61"
                                 "\x61\x61\x61\x61\x61\x61\x61\x61\x61\x11\x00\x00\x00\x00\x00\x00";
    static const char plain[] = "\x89\x4c\x5a\x4f\x00\x0d\x0a\x1a\x0a\x10\x40\x20\xa0\x10\x01\x01\x05\x03"
                                "\x00\x11\x0c\x00\x00\x00\x00\x6b\x36\x8f\xc4\x00\x00\x00\x00\x00\xa2\x4d"
                                "\xc9\xe1\x00\x00\x00\x01\x00\x00\x00\x01\xe8\xb7\xbe\x43\x61\x00\x00\x00"
                                "\x00";
    if (number < 2)
        buf_append(out, number ? plain : packed, (number ? sizeof plain : sizeof packed) - 1);
}

static void parse_sentinel(buf *input)
{
    AUTO_BACKUP_INFO backup_info backup = {.name = str_copy("base_000000010000000000000002_00000040")};
    if (err_succeeded(wal_e_sentinel_decode(input, USUAL_SEGMENT_SIZE, &backup)))
        require(backup.start < backup.finish);
}
SEEDS(sentinel_seed, "{\"wal_segment_backup_stop\": \"000000010000000000000002\", "
                     "\"wal_segment_offset_backup_stop\": \"00000312\", \"expanded_size_bytes\": 8192, "
                     "\"spec\": {\"base_prefix\": \"/pg/\", \"tablespaces\": []}}")

const fuzz_target wal_e_targets[] = {
    {"lzop", parse_lzop, lzop_seed}, {"wal-e-sentinel", parse_sentinel, sentinel_seed}, {0}};
