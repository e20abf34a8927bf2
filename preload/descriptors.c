/*
 * The calls on descriptors.
 *
 * The server reads and writes pages with pread and pwrite. Such a read waits for its own pages, and such a
 * write waits for nothing. Every other way to move bytes serves to copy a file, or is an extension's, and
 * first waits for the whole file.
 */
#include "preload/descriptors.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "preload/imports.h"
#include "preload/server.h"
#include "preload/waiting.h"

#define MOST_DESCRIPTORS (1 << 20)

/* The file's number plus one. Only the pages that are used take memory. */
static _Atomic uint32_t files[MOST_DESCRIPTORS];

static bool file_of(int fd, size_t *file)
{
    uint32_t noted = fd >= 0 && fd < MOST_DESCRIPTORS ? files[fd] : 0;
    *file = noted - 1;
    return noted && directory_map.records[*file].state != FILE_RELEASED;
}

static void forget(int fd)
{
    if (fd >= 0 && fd < MOST_DESCRIPTORS && files[fd])
        files[fd] = 0;
}

int as_system_result(int error)
{
    if (error)
        errno = error;
    return error ? -1 : 0;
}

/* The whole file is durably there before it is opened in a way that would get round the bits. */
int descriptor_open(size_t file, int flags)
{
    int fd = -1, error = fill_file_prepare(&directory_map, file);
    if (!error && (flags & (O_APPEND | O_TRUNC | O_DIRECT | O_DSYNC))) {
        error = await_pages(file, 0, UINT64_MAX);
        error = error ? error : store_all_bits();
    }
    error = error ? error : fill_file_open(&directory_map, file, flags, &fd);
    if (error == FILL_FILE_GONE)
        server_log("the pages of \"%s\" have been removed", fill_map_name(&directory_map, file));
    if (!error && fd >= MOST_DESCRIPTORS) {
        close(fd);
        error = EMFILE;
    }
    if (error)
        return as_system_result(error);
    files[fd] = (uint32_t)file + 1;
    return fd;
}

int descriptor_close(int fd)
{
    forget(fd);
    return close(fd);
}

static size_t length_of(const struct iovec *pieces, int count)
{
    size_t length = 0;
    for (int i = 0; i < count; i++)
        length += pieces[i].iov_len;
    return length;
}

/* False, with errno set, if the bytes cannot be had. */
static bool has_bytes(int fd, off_t at, size_t length)
{
    size_t file;
    return !file_of(fd, &file) || at < 0 ||
           as_system_result(await_pages(file, at / FILL_PAGE, divide_up(at + length, FILL_PAGE))) == 0;
}

static bool has_all(int fd)
{
    return has_bytes(fd, 0, INT64_MAX);
}

/* A page that a write or a truncation cuts through keeps some of its bytes. */
static bool has_page_cut_at(int fd, off_t at)
{
    return at % FILL_PAGE == 0 || has_bytes(fd, at, 1);
}

static ssize_t on_pread(int fd, void *into, size_t length, off_t at)
{
    return has_bytes(fd, at, length) ? pread(fd, into, length, at) : -1;
}

static ssize_t on_checked_pread(int fd, void *into, size_t length, off_t at, size_t room)
{
    if (length > room)
        abort();
    return on_pread(fd, into, length, at);
}

static ssize_t on_preadv(int fd, const struct iovec *pieces, int count, off_t at)
{
    return has_bytes(fd, at, length_of(pieces, count)) ? preadv(fd, pieces, count, at) : -1;
}

static ssize_t on_pwritev(int fd, const struct iovec *pieces, int count, off_t at)
{
    size_t file;
    if (!file_of(fd, &file) || at < 0)
        return pwritev(fd, pieces, count, at);
    off_t end = at + (off_t)length_of(pieces, count);
    if (!has_page_cut_at(fd, at) || !has_page_cut_at(fd, end))
        return -1;
    return fill_file_next_missing(&directory_map, file, &(uint64_t){at / FILL_PAGE}, end / FILL_PAGE)
               ? fill_file_write(&directory_map, file, fd, pieces, count, at)
               : pwritev(fd, pieces, count, at);
}

static ssize_t on_pwrite(int fd, const void *data, size_t length, off_t at)
{
    return file_of(fd, &(size_t){0}) ? on_pwritev(fd, &(struct iovec){(void *)data, length}, 1, at)
                                     : pwrite(fd, data, length, at);
}

int descriptor_truncate(int fd, off_t length)
{
    size_t file;
    if (!file_of(fd, &file))
        return ftruncate(fd, length);
    return has_page_cut_at(fd, length)
               ? as_system_result(fill_file_truncate(&directory_map, file, fd, length))
               : -1;
}

/* Every write that the server has synced must have a durable bit, or a later filler would overwrite it. */
static int sync_with_bits(int fd, int (*sync)(int))
{
    size_t file;
    ensure_filler();
    if (!file_of(fd, &file))
        return sync(fd);
    int error = fill_file_store(&directory_map, file);
    error = error ? error : fill_map_sync(&directory_map);
    return as_system_result(error ? error : fill_map_note_sync(&directory_map, sync(fd) == 0 ? 0 : errno));
}

static int on_fsync(int fd)
{
    return sync_with_bits(fd, fsync);
}

static int on_fdatasync(int fd)
{
    return sync_with_bits(fd, fdatasync);
}

int store_all_bits(void)
{
    if (fill_map_has(&directory_map, FILL_WHOLE))
        return 0;
    int error = 0;
    for (size_t file = 0; !error && file < directory_map.header->file_count; file++)
        error = fill_file_store(&directory_map, file);
    return error ? error : fill_map_sync(&directory_map);
}

static int on_syncfs(int fd)
{
    return syncfs(fd) == 0 ? as_system_result(store_all_bits()) : -1;
}

/* With whole pages in the WAL, replay never reads what it announces: a later record meets the earlier image.
 */
static int on_advice(int fd, off_t at, off_t length, int advice)
{
    size_t file;
    if (advice == POSIX_FADV_WILLNEED && file_of(fd, &file) && at >= 0 &&
        !(process_replays() && server_logs_whole_pages()))
        expect_pages(file, at / FILL_PAGE, divide_up(at + length, FILL_PAGE));
    return posix_fadvise(fd, at, length, advice);
}

static ssize_t on_read(int fd, void *into, size_t length)
{
    return has_all(fd) ? read(fd, into, length) : -1;
}

static ssize_t on_checked_read(int fd, void *into, size_t length, size_t room)
{
    if (length > room)
        abort();
    return on_read(fd, into, length);
}

static ssize_t on_readv(int fd, const struct iovec *pieces, int count)
{
    return has_all(fd) ? readv(fd, pieces, count) : -1;
}

static ssize_t on_preadv2(int fd, const struct iovec *pieces, int count, off_t at, int flags)
{
    return has_all(fd) ? preadv2(fd, pieces, count, at, flags) : -1;
}

static ssize_t on_write(int fd, const void *data, size_t length)
{
    return has_all(fd) ? write(fd, data, length) : -1;
}

static ssize_t on_writev(int fd, const struct iovec *pieces, int count)
{
    return has_all(fd) ? writev(fd, pieces, count) : -1;
}

static ssize_t on_pwritev2(int fd, const struct iovec *pieces, int count, off_t at, int flags)
{
    return has_all(fd) ? pwritev2(fd, pieces, count, at, flags) : -1;
}

static ssize_t on_copy(int from, off_t *from_at, int to, off_t *to_at, size_t length, unsigned flags)
{
    return has_all(from) && has_all(to) ? copy_file_range(from, from_at, to, to_at, length, flags) : -1;
}

static ssize_t on_splice(int from, off_t *from_at, int to, off_t *to_at, size_t length, unsigned flags)
{
    return has_all(from) && has_all(to) ? splice(from, from_at, to, to_at, length, flags) : -1;
}

static ssize_t on_sendfile(int to, int from, off_t *at, size_t length)
{
    return has_all(from) && has_all(to) ? sendfile(to, from, at, length) : -1;
}

static void *on_mmap(void *address, size_t length, int protection, int flags, int fd, off_t at)
{
    return has_all(fd) ? mmap(address, length, protection, flags, fd, at) : MAP_FAILED;
}

/* What follows gives the file a descriptor or a stream of which we hear no more. So its bits are stored. */
static bool can_let_go(int fd)
{
    return !file_of(fd, &(size_t){0}) || (has_all(fd) && on_fsync(fd) == 0);
}

static FILE *on_fdopen(int fd, const char *mode)
{
    if (!can_let_go(fd))
        return NULL;
    forget(fd);
    return fdopen(fd, mode);
}

static int on_dup(int fd)
{
    return can_let_go(fd) ? dup(fd) : -1;
}

static int on_dup2(int fd, int copy)
{
    int result = can_let_go(fd) ? dup2(fd, copy) : -1;
    forget(result);
    return result;
}

static int on_dup3(int fd, int copy, int flags)
{
    int result = can_let_go(fd) ? dup3(fd, copy, flags) : -1;
    forget(result);
    return result;
}

static int on_fcntl(int fd, int command, ...)
{
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return (command != F_DUPFD && command != F_DUPFD_CLOEXEC) || can_let_go(fd) ? fcntl(fd, command, argument)
                                                                                : -1;
}

const redirection descriptor_calls[] = {
    REDIRECT("close", descriptor_close),
    REDIRECT("pread pread64", on_pread),
    REDIRECT("__pread_chk __pread64_chk", on_checked_pread),
    REDIRECT("preadv preadv64", on_preadv),
    REDIRECT("pwrite pwrite64", on_pwrite),
    REDIRECT("pwritev pwritev64", on_pwritev),
    REDIRECT("ftruncate ftruncate64", descriptor_truncate),
    REDIRECT("fsync", on_fsync),
    REDIRECT("fdatasync", on_fdatasync),
    REDIRECT("syncfs", on_syncfs),
    REDIRECT("posix_fadvise posix_fadvise64", on_advice),
    REDIRECT("read", on_read),
    REDIRECT("__read_chk", on_checked_read),
    REDIRECT("readv", on_readv),
    REDIRECT("preadv2 preadv64v2", on_preadv2),
    REDIRECT("write", on_write),
    REDIRECT("writev", on_writev),
    REDIRECT("pwritev2 pwritev64v2", on_pwritev2),
    REDIRECT("copy_file_range", on_copy),
    REDIRECT("splice", on_splice),
    REDIRECT("sendfile sendfile64", on_sendfile),
    REDIRECT("mmap mmap64", on_mmap),
    REDIRECT("fdopen", on_fdopen),
    REDIRECT("dup", on_dup),
    REDIRECT("dup2", on_dup2),
    REDIRECT("dup3", on_dup3),
    REDIRECT("fcntl fcntl64", on_fcntl),
    {NULL},
};
