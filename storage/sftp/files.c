/* A request moves little, so reads, writes and listings keep many in flight. */
#include "storage/sftp/files.h"

#include <string.h>

#include "base/task.h"
#include "base/text.h"

#define IN_FLIGHT 32
#define MOST_ENTRIES 50000000
#define STATVFS "statvfs@openssh.com"
#define NEARLY_FULL (16 * MIB)

enum { MAY_READ = 1, MAY_WRITE = 2, CREATES = 8, IS_EXCLUSIVE = 32 };

/* Every server takes the smaller. One that can state its limits is an OpenSSH, which takes 255 KiB. */
static size_t step_of(const channel *c)
{
    return channel_has_extension(c, "limits@openssh.com") ? 128 * KIB : 32 * KIB;
}

static buf *request_on(const remote_file *file, sftp_type type)
{
    buf *request = channel_request(file->channel, type);
    packet_put_bytes(request, file->handle.data, file->handle.length);
    return request;
}

err *remote_open(channel *c, const char *path, open_purpose purpose, remote_file *out)
{
    static const uint32_t flags[] = {[OPEN_TO_READ] = MAY_READ,
                                     [OPEN_TO_WRITE] = MAY_WRITE,
                                     [OPEN_NEW] = MAY_WRITE | CREATES | IS_EXCLUSIVE};
    buf *request = channel_request(c, purpose == OPEN_TO_LIST ? SFTP_OPENDIR : SFTP_OPEN);
    packet_put_text(request, path);
    if (purpose != OPEN_TO_LIST)
        packet_put_u32(request, flags[purpose]);
    if (purpose == OPEN_NEW)
        packet_put_mode(request, 0600);
    else if (purpose != OPEN_TO_LIST)
        packet_put_u32(request, 0);
    packet_cursor in;
    TRY(channel_call(c, SFTP_HANDLE, &in));
    packet_cursor handle = packet_bytes(&in);
    if (in.failed)
        return channel_malformed(c);
    *out = (remote_file){c};
    buf_append(&out->handle, handle.at, handle.left);
    return NULL;
}

err *remote_close(remote_file *file)
{
    channel *c = file->channel;
    err *e = c ? channel_drain(c) : NULL;
    if (c && !e) {
        request_on(file, SFTP_CLOSE);
        e = channel_call(c, SFTP_STATUS, NULL);
    }
    buf_free(&file->handle);
    file->channel = NULL;
    return e;
}

void remote_close_quietly(remote_file *file)
{
    err_free(remote_close(file));
}

static err *call_for_attributes(channel *c, sftp_attributes *out)
{
    packet_cursor in;
    TRY(channel_call(c, SFTP_ATTRS, &in));
    *out = packet_attributes(&in);
    return in.failed ? channel_malformed(c) : NULL;
}

err *remote_examine(const remote_file *file, sftp_attributes *out)
{
    request_on(file, SFTP_FSTAT);
    return call_for_attributes(file->channel, out);
}

err *remote_read(const remote_file *file, uint64_t *position, uint64_t end, sink out)
{
    channel *c = file->channel;
    size_t step = step_of(c);
    uint64_t asked_to = *position;
    uint32_t newest = 0;
    for (unsigned waiting = 0; *position < end;) {
        for (; waiting < IN_FLIGHT && asked_to < end; waiting++, asked_to += step) {
            buf *request = request_on(file, SFTP_READ);
            packet_put_u64(request, asked_to);
            packet_put_u32(request, (uint32_t)MIN(step, end - asked_to));
            TRY(channel_send(c, &newest));
        }
        packet_cursor in;
        err *e = channel_await(c, newest - --waiting, SFTP_DATA, &in);
        TRY(err_is(e, ERR_ENOUGH) ? err_as(ERR_SYSTEM, err_wrap(e, "the file has shrunk")) : e);
        packet_cursor data = packet_bytes(&in);
        size_t wanted = MIN(step, end - *position);
        if (in.failed || data.left == 0 || data.left > wanted)
            return channel_malformed(c);
        TRY(sink_write(out, data.at, data.left));
        *position += data.left;
        TRY(cancel_check());
        if (data.left == wanted)
            continue;
        /* The requests that follow a short reply are for the wrong places. */
        TRY(channel_drain(c));
        waiting = 0;
        asked_to = *position;
        step = data.left;
    }
    return NULL;
}

err *remote_write(const remote_file *file, uint64_t offset, const struct iovec *buffers, size_t count)
{
    channel *c = file->channel;
    uint32_t newest = 0;
    unsigned waiting = 0;
    size_t used = 0; /* of the first buffer */
    for (uint64_t left = buffers_length(buffers, count); left > 0;) {
        size_t length = MIN(step_of(c), left);
        buf *request = request_on(file, SFTP_WRITE);
        packet_put_u64(request, offset);
        packet_put_u32(request, (uint32_t)length);
        offset += length;
        left -= length;
        while (length > 0) {
            size_t taken = MIN(length, buffers->iov_len - used);
            if (taken > 0)
                buf_append(request, (const char *)buffers->iov_base + used, taken);
            length -= taken;
            used += taken;
            if (used == buffers->iov_len)
                buffers++, used = 0;
        }
        TRY(channel_send(c, &newest));
        if (++waiting == IN_FLIGHT)
            TRY(channel_await(c, newest - --waiting, SFTP_STATUS, NULL));
    }
    while (waiting > 0)
        TRY(channel_await(c, newest - --waiting, SFTP_STATUS, NULL));
    return NULL;
}

err *remote_sync(const remote_file *file)
{
    buf *request = channel_request(file->channel, SFTP_EXTENDED);
    packet_put_text(request, SFTP_FSYNC);
    packet_put_bytes(request, file->handle.data, file->handle.length);
    return err_wrap(channel_call(file->channel, SFTP_STATUS, NULL), "sync");
}

/* The server refuses to sync the handle of a listing, so the folder is opened as a file. */
err *remote_sync_folder(channel *c, const char *path)
{
    AUTO_REMOTE_FILE remote_file folder = {0};
    TRY(remote_open(c, path, OPEN_TO_READ, &folder));
    return remote_sync(&folder);
}

err *remote_stat(channel *c, const char *path, sftp_attributes *out)
{
    packet_put_text(channel_request(c, SFTP_STAT), path);
    return call_for_attributes(c, out);
}

err *remote_exists(channel *c, const char *path, bool *exists)
{
    err *e = remote_stat(c, path, &(sftp_attributes){0});
    *exists = !e;
    return err_ignore(ERR_NOT_FOUND, e);
}

err *remote_act(channel *c, sftp_type action, const char *path)
{
    buf *request = channel_request(c, action);
    packet_put_text(request, path);
    if (action == SFTP_MKDIR)
        packet_put_mode(request, 0700);
    return channel_call(c, SFTP_STATUS, NULL);
}

err *remote_link(channel *c, const char *extension, const char *from, const char *to)
{
    buf *request = channel_request(c, extension ? SFTP_EXTENDED : SFTP_RENAME);
    if (extension)
        packet_put_text(request, extension);
    packet_put_text(request, from);
    packet_put_text(request, to);
    return channel_call(c, SFTP_STATUS, NULL);
}

bool remote_is_full(channel *c, const char *path)
{
    if (!channel_has_extension(c, STATVFS))
        return false;
    buf *request = channel_request(c, SFTP_EXTENDED);
    packet_put_text(request, STATVFS);
    packet_put_text(request, path);
    packet_cursor in;
    if (!err_succeeded(channel_call(c, SFTP_EXTENDED_REPLY, &in)))
        return false;
    enum { BLOCK_SIZE = 1, AVAILABLE_BLOCKS = 4, FIELD_COUNT };
    uint64_t fields[FIELD_COUNT];
    for (size_t i = 0; i < FIELD_COUNT; i++)
        fields[i] = packet_u64(&in);
    return !in.failed && fields[BLOCK_SIZE] > 0 &&
           fields[AVAILABLE_BLOCKS] < NEARLY_FULL / fields[BLOCK_SIZE];
}

bool remote_entries_parse(packet_cursor in, remote_entries *out)
{
    uint32_t count = packet_u32(&in);
    in.failed |= count == 0;
    for (; count > 0 && !in.failed; count--) {
        char *name = packet_text(&in);
        packet_bytes(&in); /* its line in `ls -l` */
        remote_entry entry = {name, packet_attributes(&in)};
        in.failed |= !*name || strchr(name, '/') || out->count == MOST_ENTRIES;
        if (in.failed || text_equal(name, ".") || text_equal(name, ".."))
            free(name);
        else
            VEC_PUSH(out, entry);
    }
    return !in.failed;
}

/* Every reply is read, since a server may answer out of order and put the end before the last names. */
err *remote_list(channel *c, const char *path, remote_entries *out)
{
    AUTO_REMOTE_FILE remote_file folder = {0};
    TRY(remote_open(c, path, OPEN_TO_LIST, &folder));
    uint32_t newest = 0;
    bool has_ended = false;
    for (unsigned waiting = 0, window = 2; !has_ended || waiting > 0; window = MIN(window + 1, IN_FLIGHT)) {
        for (; waiting < window && !has_ended; waiting++) {
            request_on(&folder, SFTP_READDIR);
            TRY(channel_send(c, &newest));
        }
        packet_cursor in;
        err *e = channel_await(c, newest - --waiting, SFTP_NAME, &in);
        if (!e && !remote_entries_parse(in, out))
            return channel_malformed(c);
        has_ended |= err_is(e, ERR_ENOUGH);
        TRY(err_ignore(ERR_ENOUGH, e));
        TRY(cancel_check());
    }
    return NULL;
}

void remote_entries_free(remote_entries *entries)
{
    VEC_EACH (entry, entries)
        free(entry->name);
    VEC_FREE(entries);
}
