/*
 * The least that moving a directory to a store and back can cost: no formats, no signatures and no checks.
 * The files form one stream. Twelve threads each take a unit of it, hash and compress it in slices as wal-c
 * does, and PUT it; or the reverse, and then fsync every file and directory, unless told not to.
 *
 *   floor put|get|get-unsynced URL DIRECTORY SLICE_MIB UNIT_MIB
 */
#define _GNU_SOURCE
#include <curl/curl.h>
#include <err.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zstd.h>

#include "../../storage/codecs/zstd_parameters.h"

#if __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#else
#include <xxhash.h>
#endif

enum { THREADS = 12, MOST_FILES = 1 << 18, PAGE = 8192 };
#define MIN(a, b) ((a) < (b) ? (a) : (b))

typedef struct {
    uint64_t start, size; /* in the stream */
    bool is_directory;
    char path[63];
} entry;

typedef struct {
    char *bytes;
    size_t length, sent;
} body;

static entry entries[MOST_FILES];
static size_t entry_count, slice_size, unit_size;
static uint64_t stream_size;
static const char *url;
static bool puts_data, syncs;
static atomic_size_t next;
static volatile uint64_t hashes;
/* Without them, the threads that write to one file spin in the kernel. */
static pthread_mutex_t file_locks[256];

static size_t receive(char *data, size_t size, size_t count, void *into)
{
    body *b = into;
    memcpy(b->bytes + b->length, data, size * count);
    b->length += size * count;
    return size * count;
}

static size_t give(char *into, size_t size, size_t count, void *from)
{
    body *b = from;
    size_t length = MIN(size * count, b->length - b->sent);
    memcpy(into, b->bytes + b->sent, length);
    b->sent += length;
    return length;
}

static void transfer(CURL *curl, long object, body *b)
{
    static struct curl_slist no_expect = {"Expect:", NULL};
    char address[512];
    snprintf(address, sizeof address, "%s/%ld", url, object);
    curl_easy_setopt(curl, CURLOPT_URL, address);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, &no_expect);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_UPLOAD_BUFFERSIZE, 256L << 10);
    curl_easy_setopt(curl, CURLOPT_UPLOAD, (long)puts_data);
    curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)b->length);
    curl_easy_setopt(curl, CURLOPT_READFUNCTION, give);
    curl_easy_setopt(curl, CURLOPT_READDATA, b);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, b);
    if (getenv("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, getenv("SSL_CERT_FILE"));
    CURLcode result = curl_easy_perform(curl);
    if (result != CURLE_OK)
        errx(1, "%s: %s", address, curl_easy_strerror(result));
}

static size_t first_entry_past(uint64_t offset)
{
    size_t low = 0, high = entry_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (entries[middle].start + entries[middle].size > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static ssize_t write_alone(const entry *e, int fd, const char *bytes, size_t length, off_t at)
{
    pthread_mutex_t *lock = &file_locks[(size_t)(e - entries) % (sizeof file_locks / sizeof *file_locks)];
    pthread_mutex_lock(lock);
    ssize_t written = pwrite(fd, bytes, length, at);
    pthread_mutex_unlock(lock);
    return written;
}

static void read_or_write(char *bytes, uint64_t from, uint64_t to)
{
    for (const entry *e = &entries[first_entry_past(from)]; from < to; e++) {
        size_t length = MIN(to, e->start + e->size) - from;
        if (length == 0)
            continue;
        off_t at = (off_t)(from - e->start);
        int fd = open(e->path, puts_data ? O_RDONLY : O_WRONLY | O_CREAT, 0600);
        if ((puts_data ? pread(fd, bytes, length, at) : write_alone(e, fd, bytes, length, at)) !=
            (ssize_t)length)
            err(1, "%s", e->path);
        if (syncs && length >= 256 << 10)
            sync_file_range(fd, at, (off_t)length, SYNC_FILE_RANGE_WRITE);
        close(fd);
        bytes += length;
        from += length;
    }
}

static void hash_pages(const char *bytes, size_t length)
{
    uint64_t all = 0;
    for (size_t at = 0; at < length; at += PAGE)
        all ^= XXH3_64bits(bytes + at, MIN(length - at, PAGE));
    hashes = all;
}

static size_t checked(size_t result)
{
    if (ZSTD_isError(result))
        errx(1, "%s", ZSTD_getErrorName(result));
    return result;
}

static void *move_units(void *unused)
{
    CURL *curl = curl_easy_init();
    ZSTD_CCtx *packer = ZSTD_createCCtx();
    ZSTD_DCtx *unpacker = ZSTD_createDCtx();
    zstd_set_parameters(packer, 1);
    char *slice = malloc(slice_size), *packed = malloc(2 * unit_size);
    for (size_t unit; (unit = next++) * unit_size < stream_size;) {
        body b = {packed};
        if (!puts_data)
            transfer(curl, (long)unit, &b);
        uint64_t end = MIN(stream_size, (unit + 1) * unit_size);
        for (uint64_t at = unit * unit_size, used = 0; at < end; at += slice_size) {
            size_t length = MIN(slice_size, end - at);
            if (puts_data) {
                read_or_write(slice, at, at + length);
                hash_pages(slice, length);
                b.length += checked(
                    ZSTD_compress2(packer, packed + b.length, 2 * unit_size - b.length, slice, length));
            } else {
                size_t frame = checked(ZSTD_findFrameCompressedSize(packed + used, b.length - used));
                checked(ZSTD_decompressDCtx(unpacker, slice, length, packed + used, frame));
                used += frame;
                hash_pages(slice, length);
                read_or_write(slice, at, at + length);
            }
        }
        if (puts_data)
            transfer(curl, (long)unit, &b);
    }
    return unused;
}

static void *sync_entries(void *unused)
{
    for (size_t i; (i = next++) < entry_count;) {
        int fd = open(entries[i].path, entries[i].is_directory ? O_RDONLY : O_WRONLY | O_CREAT, 0600);
        if (fsync(fd) != 0)
            err(1, "%s", entries[i].path);
        close(fd);
    }
    return unused;
}

static void on_all_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    next = 0;
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static int list_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)place;
    if (strcmp(path, "./pg_wal") == 0 || strstr(path, "archive_status"))
        return FTW_SKIP_SUBTREE;
    if (entry_count == MOST_FILES || strlen(path) >= sizeof entries->path)
        errx(1, "no room for %s", path);
    entry *e = &entries[entry_count++];
    *e = (entry){stream_size, kind == FTW_D ? 0 : (uint64_t)status->st_size, kind == FTW_D};
    strcpy(e->path, path);
    stream_size += e->size;
    return FTW_CONTINUE;
}

/* Object -1 is the list of files. */
static void *put_list(void *unused)
{
    size_t size = entry_count * sizeof *entries;
    body list = {malloc(ZSTD_compressBound(size))};
    list.length = checked(ZSTD_compress(list.bytes, ZSTD_compressBound(size), entries, size, 1));
    transfer(curl_easy_init(), -1, &list);
    return unused;
}

static void get_list(void)
{
    body list = {malloc(sizeof entries)};
    transfer(curl_easy_init(), -1, &list);
    entry_count =
        checked(ZSTD_decompress(entries, sizeof entries, list.bytes, list.length)) / sizeof *entries;
    for (const entry *e = entries; e < entries + entry_count; e++) {
        stream_size += e->size;
        if (e->is_directory)
            mkdir(e->path, 0700);
    }
}

int main(int argc, char **argv)
{
    if (argc != 6)
        errx(2, "usage: floor put|get|get-unsynced URL DIRECTORY SLICE_MIB UNIT_MIB");
    puts_data = strcmp(argv[1], "put") == 0;
    syncs = strcmp(argv[1], "get") == 0;
    url = argv[2];
    slice_size = (size_t)atoi(argv[4]) << 20;
    unit_size = (size_t)atoi(argv[5]) << 20;
    curl_global_init(CURL_GLOBAL_DEFAULT);
    mkdir(argv[3], 0700);
    if (chdir(argv[3]) != 0 || (puts_data && nftw(".", list_entry, 16, FTW_PHYS | FTW_ACTIONRETVAL) != 0))
        err(1, "%s", argv[3]);
    pthread_t lister;
    if (puts_data)
        pthread_create(&lister, NULL, put_list, NULL);
    else
        get_list();
    on_all_threads(move_units);
    if (puts_data)
        pthread_join(lister, NULL);
    if (syncs)
        on_all_threads(sync_entries);
    return 0;
}
