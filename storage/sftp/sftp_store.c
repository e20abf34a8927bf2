/*
 * The store that is a directory on an SFTP server, reached through the system's ssh.
 *
 * Each operation has a connection to itself, and idle ones are kept. Their number has no limit of its own,
 * because a download may hold one while it waits for another download.
 */
#include <string.h>
#include <sys/stat.h>

#include "base/path.h"
#include "base/task.h"
#include "base/text.h"
#include "storage/file/folder.h"
#include "storage/http/retry.h"
#include "storage/sftp/server.h"

/* sshd drops connections once ten are waiting to log in. */
#define LOGINS_AT_ONCE 3
#define CLOCK_FRESH_SECONDS 300
#define WAIT_SECONDS 0.1

/* A thread that waits for its turn to log in takes any connection that falls idle. */
static err *take_channel(sftp_server *server, channel **out)
{
    pthread_mutex_lock(&server->lock);
    while (!*out && !cancel_requested() && (server->idle.count > 0 || server->logins == LOGINS_AT_ONCE)) {
        if (server->idle.count == 0) {
            wait_briefly(&server->changed, &server->lock, WAIT_SECONDS);
            continue;
        }
        channel *c = server->idle.items[--server->idle.count];
        if (channel_is_clean(c))
            *out = c;
        else
            channel_close(c);
    }
    bool logs_in = !*out && !cancel_requested() && server->logins < LOGINS_AT_ONCE;
    server->logins += logs_in;
    pthread_mutex_unlock(&server->lock);
    if (!logs_in)
        return *out ? NULL : err_new(ERR_CANCELLED, "cancelled");
    err *e = channel_open(&server->ssh_arguments, server->config, out);
    pthread_mutex_lock(&server->lock);
    server->logins--;
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->lock);
    return e;
}

static err *attempt(sftp_server *server, sftp_job job, void *context)
{
    channel *c = NULL;
    TRY(cancel_check());
    TRY(take_channel(server, &c));
    err *e = job(server, c, context);
    if (!channel_is_clean(c)) {
        channel_close(c);
        return e;
    }
    pthread_mutex_lock(&server->lock);
    VEC_PUSH(&server->idle, c);
    pthread_cond_broadcast(&server->changed);
    pthread_mutex_unlock(&server->lock);
    return e;
}

err *sftp_run(store *s, sftp_job job, void *context, const uint64_t *progress)
{
    sftp_server *server = (sftp_server *)s;
    retry again = retry_begin(server->config->retry_timeout);
    err *e = NULL;
    do {
        uint64_t before = progress ? *progress : 0;
        e = attempt(server, job, context);
        if (progress && *progress > before)
            retry_note_progress(&again, clock_elapsed());
    } while (retry_after(&again, &e, s->location));
    return e;
}

char *sftp_path_of(const sftp_server *server, const char *key)
{
    return str_format("%s/%s", server->address.root, key);
}

/* A missing parent more likely means a mistyped path, or a volume that is not mounted, than a new archive. */
err *sftp_require_parent(sftp_server *server, channel *c)
{
    AUTO_FREE char *parent = path_parent(server->address.root);
    bool exists = false;
    TRY(remote_exists(c, parent, &exists));
    return exists ? NULL
                  : err_hint(err_new(ERR_INVALID, "the server has no directory \"%s\"", parent),
                             "check the archive's path, and that its volume is mounted there");
}

typedef struct {
    char *path;
    uint64_t start, position, end;
    sink out;
    uint64_t *object_size;
    sftp_attributes version; /* that the sink has had bytes of */
    err *refusal;            /* the sink's, which no retry may hide */
} download;

static err *pass_on(void *context, const void *data, size_t length)
{
    download *d = context;
    d->refusal = sink_write(d->out, data, length);
    return d->refusal ? err_new(ERR_CANCELLED, "abandoned") : NULL;
}

static err *read_rest(sftp_server *server, channel *c, void *context)
{
    download *d = context;
    AUTO_REMOTE_FILE remote_file file = {0};
    sftp_attributes found = {0};
    bool has_started = d->position > d->start;
    err *e = remote_open(c, d->path, OPEN_TO_READ, &file);
    if (err_is(e, ERR_NOT_FOUND))
        return has_started ? err_as(ERR_CHANGED, e) : err_first(sftp_require_parent(server, c), e);
    TRY(e);
    TRY(remote_examine(&file, &found));
    if (S_ISDIR(found.mode))
        return err_new(ERR_SYSTEM, "it is a folder");
    if (has_started && (found.size != d->version.size || found.modified != d->version.modified))
        return err_new(ERR_CHANGED, "it was replaced while it was being read");
    d->version = found;
    *d->object_size = found.size;
    return remote_read(&file, &d->position, MIN(d->end, found.size), (sink){pass_on, d});
}

static err *sftp_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                      uint64_t *object_size)
{
    TRY(folder_check_key(key));
    AUTO_FREE char *path = sftp_path_of((sftp_server *)s, key);
    download d = {path, offset, offset, offset + MIN(length, STORE_TO_END - offset), out};
    d.object_size = object_size;
    err *e = sftp_run(s, read_rest, &d, &d.position);
    return err_first(d.refusal, e);
}

typedef struct {
    const char *key;
    bool exists;
} look;

static err *look_for(sftp_server *server, channel *c, void *context)
{
    look *l = context;
    AUTO_FREE char *path = sftp_path_of(server, l->key);
    return remote_exists(c, path, &l->exists);
}

static err *sftp_exists(store *s, const char *key, bool *exists)
{
    look l = {key};
    TRY(folder_check_key(key));
    TRY(sftp_run(s, look_for, &l, NULL));
    *exists = l.exists;
    return NULL;
}

typedef struct {
    const strings *keys;
    uint64_t done;
} removal;

/* Neighbouring keys of one folder share a sync. */
static err *remove_rest(sftp_server *server, channel *c, void *context)
{
    removal *r = context;
    for (; r->done < r->keys->count; r->done++) {
        const char *key = r->keys->items[r->done];
        AUTO_FREE char *path = sftp_path_of(server, key);
        AUTO_FREE char *folder = path_parent(path);
        TRY(cancel_check());
        TRY(folder_check_key(key));
        TRY(err_wrap(err_ignore(ERR_NOT_FOUND, remote_act(c, SFTP_REMOVE, path)), "\"%s\"", key));
        if (r->done + 1 == r->keys->count || !folder_is_shared(key, r->keys->items[r->done + 1]))
            TRY(err_ignore(ERR_NOT_FOUND, remote_sync_folder(c, folder)));
    }
    return NULL;
}

static err *sftp_remove(store *s, const strings *keys)
{
    removal r = {keys};
    return sftp_run(s, remove_rest, &r, &r.done);
}

static err *sftp_abort_uploads(store *s, const char *prefix)
{
    AUTO_LISTING store_listing unfinished = {0};
    TRY(sftp_list_temporary(s, prefix, &unfinished));
    VEC_EACH (file, &unfinished)
        TRY(sftp_remove(s, &(strings){&file->key, 1}));
    return NULL;
}

/* The server gives a new file the time of its own clock, in whole seconds. */
static err *stamp_a_file(sftp_server *server, channel *c, void *context)
{
    store_clock *reading = context;
    AUTO_FREE char *stem = sftp_path_of(server, "clock");
    AUTO_FREE char *path = sftp_temporary_name(stem);
    AUTO_REMOTE_FILE remote_file file = {0};
    sftp_attributes made = {0};
    instant before = clock_now();
    TRY(remote_open(c, path, OPEN_NEW, &file));
    TRY(remote_examine(&file, &made));
    bool agrees = made.modified >= before - reading->resolution && made.modified <= clock_now();
    reading->is_known = true;
    reading->offset = agrees ? 0 : made.modified + MICROS_PER_SECOND / 2 - before;
    return remote_act(c, SFTP_REMOVE, path);
}

static store_clock sftp_read_clock(store *s)
{
    sftp_server *server = (sftp_server *)s;
    pthread_mutex_lock(&server->lock);
    store_clock reading = server->clock;
    bool is_fresh = reading.is_known && clock_elapsed() < server->clock_known_until;
    pthread_mutex_unlock(&server->lock);
    if (is_fresh)
        return reading;
    err_free(attempt(server, stamp_a_file, &reading));
    pthread_mutex_lock(&server->lock);
    server->clock = reading;
    server->clock_known_until = clock_elapsed() + CLOCK_FRESH_SECONDS;
    pthread_mutex_unlock(&server->lock);
    return reading;
}

static void sftp_close(store *s)
{
    sftp_server *server = (sftp_server *)s;
    VEC_EACH (c, &server->idle)
        channel_close(*c);
    VEC_FREE(&server->idle);
    strings_free(&server->known_folders);
    strings_free(&server->ssh_arguments);
    sftp_address_free(&server->address);
    free(server);
}

static const store_ops operations = {
    .read = sftp_read,
    .exists = sftp_exists,
    .write = sftp_write,
    .copy = sftp_copy,
    .multipart_begin = sftp_multipart_begin,
    .multipart_send = sftp_multipart_send,
    .multipart_commit = sftp_multipart_commit,
    .multipart_abort = sftp_multipart_abort,
    .multipart_free = sftp_multipart_free,
    .abort_uploads = sftp_abort_uploads,
    .list = sftp_list,
    .remove = sftp_remove,
    .read_clock = sftp_read_clock,
    .prune_folder = sftp_prune_folder,
    .close = sftp_close,
};

err *sftp_store_open(const store_config *config, store **out)
{
    sftp_server *server = NEW(sftp_server);
    *server = (sftp_server){.config = config,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER,
                            .clock.resolution = MICROS_PER_SECOND + MICROS_PER_SECOND / 10};
    const sftp_address *address = &server->address;
    err *e = sftp_address_parse(config, &server->address);
    if (e || (e = sftp_ssh_arguments(address, config, &server->ssh_arguments))) {
        sftp_close(&server->base);
        return e;
    }
    server->base.ops = &operations;
    server->base.abilities = (store_abilities){.smallest_piece = 5 * MIB, .most_pieces = 10000};
    server->base.identity = str_format("ssh://%s@%s:%u/%s", address->user ? address->user : "", address->host,
                                       address->port, address->root);
    *out = &server->base;
    return NULL;
}
