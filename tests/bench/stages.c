/*
 * The rate of each stage of the engine on one core, in GB of table data a second, as lines of "rate name".
 *
 *   stages TABLE_FILE SCRATCH_FILE
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#include <zstd.h>

#include "base/crc32c.h"
#include "base/hash.h"
#include "postgres/page.h"
#include "storage/codecs/zstd_parameters.h"

/* <err.h> has a function by the name of our error type. */
#define errx(code, text) (fputs(text "\n", stderr), exit(code))

enum { READ, CHECK, HASH, COMPRESS, CRC, DECOMPRESS, WRITE, STAGES };
static const char *const names[STAGES] = {
    "read from the page cache", "page checksums", "page hashes",   "compress",
    "CRC-32C of the frames",    "decompress",     "write to tmpfs"};
static double spent[STAGES];

/* Charges the time since the last call to `stage`. */
static void charge(int stage)
{
    static double last;
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    double now = (double)t.tv_sec + (double)t.tv_nsec / 1e9;
    if (stage < STAGES)
        spent[stage] += now - last;
    last = now;
}

static uint8_t slice[MIB], packed[2 * MIB];

static void pass_slice(ZSTD_CCtx *packer, ZSTD_DCtx *unpacker, uint64_t offset, int scratch)
{
    for (size_t at = 0; at < MIB; at += PG_PAGE_SIZE)
        if (!page_is_sound(slice + at, (uint32_t)((offset + at) / PG_PAGE_SIZE)))
            errx(1, "a page fails its checksum");
    charge(CHECK);
    for (size_t at = 0; at < MIB; at += PG_PAGE_SIZE)
        hash64(slice + at, PG_PAGE_SIZE, 1);
    charge(HASH);
    size_t packed_length = ZSTD_compress2(packer, packed, sizeof packed, slice, MIB);
    if (ZSTD_isError(packed_length))
        errx(1, "cannot compress");
    charge(COMPRESS);
    crc32c(0, packed, packed_length);
    charge(CRC);
    if (ZSTD_decompressDCtx(unpacker, slice, MIB, packed, packed_length) != MIB)
        errx(1, "cannot decompress");
    charge(DECOMPRESS);
    if (pwrite(scratch, slice, MIB, (off_t)offset) != MIB)
        errx(1, "cannot write");
    charge(WRITE);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: stages TABLE_FILE SCRATCH_FILE");
    int table = open(argv[1], O_RDONLY), scratch = open(argv[2], O_WRONLY | O_CREAT, 0600);
    ZSTD_CCtx *packer = ZSTD_createCCtx();
    ZSTD_DCtx *unpacker = ZSTD_createDCtx();
    zstd_set_parameters(packer, 1);
    uint64_t done = 0;
    for (charge(STAGES); pread(table, slice, MIB, (off_t)done) == MIB; done += MIB) {
        charge(READ);
        pass_slice(packer, unpacker, done, scratch);
    }
    for (int stage = 0; stage < STAGES; stage++)
        printf("%f %s\n", (double)done / spent[stage] / 1e9, names[stage]);
    return done == 0;
}
