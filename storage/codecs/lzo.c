/*
 * Reads the files of lzop, in which WAL-E stored everything.
 *
 * A file is a header and then blocks, each with its two lengths and its checksums, and ends with a length of
 * zero. Another file may follow. Numbers are big-endian. liblzo2 decodes the blocks, and is loaded only when
 * one is met.
 */
#include <dlfcn.h>
#include <zlib.h>

#include "base/lazy.h"
#include "base/wire.h"
#include "storage/codecs/driver.h"

#define LIBRARY "liblzo2.so.2"
#define MAGIC "\x89LZO\0\r\n\x1A\n"
#define MAGIC_LENGTH (sizeof MAGIC - 1)
/* lzop neither writes nor reads larger blocks. One must fit into the output of a step. */
#define LARGEST_BLOCK (256 * KIB)
/* The header has had its present form since lzop 0.94, of 1997. */
#define OLDEST_VERSION 0x0940
#define LAST_LZO1X_METHOD 3

/* Places in the header. The file's name follows its length, and the header's checksum comes last. */
enum { AT_VERSION = MAGIC_LENGTH, AT_METHOD = 15, AT_FLAGS = 17, AT_NAME_LENGTH = 33 };

enum {
    CONTENT_HAS_ADLER = 0x1,
    PACKED_HAS_ADLER = 0x2,
    HAS_EXTRA_FIELD = 0x40,
    CONTENT_HAS_CRC = 0x100,
    PACKED_HAS_CRC = 0x200,
    IS_ONE_OF_SEVERAL = 0x400,
    HAS_FILTER = 0x800,
    HEADER_HAS_CRC = 0x1000,
};

/* Declared here, so that building needs none of the library's files. */
int lzo1x_decompress_safe(const uint8_t *packed, unsigned long packed_length, uint8_t *into,
                          unsigned long *length, void *unused);

typedef struct {
    bool is_in_file;
    uint32_t flags;
    buf unit; /* the header or block that is being gathered */
} lzop_reader;

static void *new_decoder(void)
{
    return NEW(lzop_reader);
}

static err *damaged(void)
{
    return err_new(ERR_CORRUPT, "damaged lzo data");
}

static uint32_t number_at(const buf *unit, size_t at)
{
    return __builtin_bswap32(load_u32(unit->data + at));
}

static uint32_t checksum(bool is_crc, const void *data, size_t length)
{
    return (uint32_t)(is_crc ? crc32_z(0, data, length) : adler32_z(1, data, length));
}

/* Whether the unit has at least `length` bytes, once it has taken what it lacks of those from `in`. */
static bool gather(lzop_reader *r, wire *in, size_t length)
{
    return r->unit.length >= length || wire_gather(in, &r->unit, length);
}

static err *take_header(lzop_reader *r, wire *in)
{
    bool has_fields = gather(r, in, AT_NAME_LENGTH + 1);
    if (memcmp(buf_text(&r->unit), MAGIC, MIN(r->unit.length, MAGIC_LENGTH)) != 0)
        return damaged();
    if (!has_fields)
        return NULL;
    uint8_t method = (uint8_t)r->unit.data[AT_METHOD];
    r->flags = number_at(&r->unit, AT_FLAGS);
    if (number_at(&r->unit, AT_VERSION) >> 16 < OLDEST_VERSION || method == 0 || method > LAST_LZO1X_METHOD ||
        r->flags & (HAS_EXTRA_FIELD | IS_ONE_OF_SEVERAL | HAS_FILTER))
        return err_new(ERR_CORRUPT,
                       "the lzo data is damaged, or was made with options that WAL-E never used");
    size_t end = AT_NAME_LENGTH + 1 + (size_t)(uint8_t)r->unit.data[AT_NAME_LENGTH];
    if (!gather(r, in, end + 4))
        return NULL;
    if (checksum(r->flags & HEADER_HAS_CRC, r->unit.data + MAGIC_LENGTH, end - MAGIC_LENGTH) !=
        number_at(&r->unit, end))
        return damaged();
    r->is_in_file = true;
    buf_truncate(&r->unit, 0);
    return NULL;
}

/* An archive may hold a few such objects that nobody needs, so a host without the library must not abort. */
static err *require_library(void)
{
    static atomic_bool is_loaded;
    if (!is_loaded)
        is_loaded = dlopen(LIBRARY, RTLD_NOW | RTLD_NODELETE) != NULL;
    if (is_loaded)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "reading lzo needs " LIBRARY ": %s", dlerror()),
                    "install it; the package is liblzo2-2 on Debian and lzo on Red Hat");
}

static err *unpack_block(const uint8_t *packed, size_t packed_length, uint8_t *into, size_t length)
{
    unsigned long got = length;
    /* A block that would not shrink is stored as it is. */
    if (packed_length == length) {
        memcpy(into, packed, length);
        return NULL;
    }
    TRY(require_library());
    int result = LAZY(LIBRARY, lzo1x_decompress_safe)(packed, packed_length, into, &got, NULL);
    return result == 0 && got == length ? NULL : damaged();
}

/* Moves `*at` past the checksum, if the file has that one. */
static bool checksum_holds(const lzop_reader *r, uint32_t flag, size_t *at, const void *data, size_t length)
{
    if (!(r->flags & flag))
        return true;
    *at += 4;
    return checksum(flag & (CONTENT_HAS_CRC | PACKED_HAS_CRC), data, length) == number_at(&r->unit, *at - 4);
}

static err *take_block(lzop_reader *r, wire *in, uint8_t *into, size_t room, size_t *written)
{
    if (!gather(r, in, 4))
        return NULL;
    size_t length = number_at(&r->unit, 0), at = 8;
    if (length == 0) {
        r->is_in_file = false;
        buf_truncate(&r->unit, 0);
        return NULL;
    }
    if (!gather(r, in, at))
        return NULL;
    size_t packed_length = number_at(&r->unit, 4);
    if (length > MIN(LARGEST_BLOCK, room) || packed_length == 0 || packed_length > length)
        return damaged();
    uint32_t of_packed = packed_length < length ? PACKED_HAS_ADLER | PACKED_HAS_CRC : 0;
    size_t sums = (size_t)__builtin_popcount(r->flags & (CONTENT_HAS_ADLER | CONTENT_HAS_CRC | of_packed));
    if (!gather(r, in, at + 4 * sums + packed_length))
        return NULL;
    const uint8_t *packed = (const uint8_t *)r->unit.data + at + 4 * sums;
    TRY(unpack_block(packed, packed_length, into, length));
    if (!checksum_holds(r, CONTENT_HAS_ADLER, &at, into, length) ||
        !checksum_holds(r, CONTENT_HAS_CRC, &at, into, length) ||
        !checksum_holds(r, PACKED_HAS_ADLER & of_packed, &at, packed, packed_length) ||
        !checksum_holds(r, PACKED_HAS_CRC & of_packed, &at, packed, packed_length))
        return damaged();
    *written = length;
    buf_truncate(&r->unit, 0);
    return NULL;
}

static err *decode(void *state, codec_step *step)
{
    lzop_reader *r = state;
    wire in = {step->in, step->in_left};
    size_t written = 0;
    TRY(r->is_in_file ? take_block(r, &in, step->out, step->out_left, &written) : take_header(r, &in));
    codec_step_advance(step, step->in_left - in.left, written);
    step->ended = !r->is_in_file && r->unit.length == 0;
    return NULL;
}

static void free_decoder(void *state)
{
    buf_free(&((lzop_reader *)state)->unit);
    free(state);
}

const codec_driver lzo_driver = {
    .name = "lzo",
    .extension = ".lzo",
    .magic = MAGIC,
    .magic_length = 4,
    .decoder_new = new_decoder,
    .decode = decode,
    .decoder_free = free_decoder,
};
