/*
 * An object must appear whole or not at all, and never replace another by accident. So it is written under a
 * temporary name and synced, and then gets the plain rename, which refuses a name that exists.
 *
 * The reply to that rename can be lost. The rename is then repeated, and a temporary file that has gone shows
 * that the first one took effect, provided that the object is the one that was written.
 */
#include <string.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/path.h"
#include "base/task.h"
#include "base/text.h"
#include "storage/file/folder.h"
#include "storage/sftp/server.h"

#define TEMPORARY_MARK ".tmp."
/* Such as "20260131T093000Z-" and 16 hex digits. */
#define TEMPORARY_STAMP_LENGTH 33
#define CLEAN_UP_SECONDS 5

typedef struct {
    multipart base; /* only its store and `replaces` are set for an object that is written at once */
    char *path, *temporary;
    size_t piece_size;
    _Atomic uint64_t size;
    const struct iovec *buffers; /* the whole content; NULL for an object that comes in pieces */
    size_t count;
    bool may_be_renamed;
} draft;

char *sftp_temporary_name(const char *path)
{
    return str_format("%s" TEMPORARY_MARK "%s-%016jx", path,
                      format_instant_as(clock_now(), "%Y%m%dT%H%M%SZ").text, (uintmax_t)random64());
}

bool sftp_is_temporary(const char *name)
{
    size_t length = strlen(name), suffix = strlen(TEMPORARY_MARK) + TEMPORARY_STAMP_LENGTH;
    return length >= suffix && text_starts_with(name + length - suffix, TEMPORARY_MARK);
}

static err *require_extensions(const channel *c)
{
    if (channel_has_extension(c, SFTP_FSYNC) && channel_has_extension(c, SFTP_POSIX_RENAME))
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "the server cannot say that a file is on its disk, so it can only be read"),
        "writing needs the extensions " SFTP_FSYNC " and " SFTP_POSIX_RENAME ", which OpenSSH has");
}

static err *check_still_there(sftp_server *server, channel *c)
{
    const char *key = server->base.required_key;
    AUTO_FREE char *path = key ? sftp_path_of(server, key) : NULL;
    bool exists = true;
    TRY(path ? remote_exists(c, path, &exists) : NULL);
    return exists ? NULL
                  : err_hint(err_new(ERR_SYSTEM, "the archive has vanished: there is no \"%s\"", path),
                             "if its disk is not mounted on the server, mount it");
}

/* Syncs each level even if it exists, since whoever made it may not have got that far. */
static err *ensure_folder(sftp_server *server, channel *c, const char *path, bool trusts_memory)
{
    pthread_mutex_lock(&server->lock);
    bool is_known = strings_contain(&server->known_folders, path);
    pthread_mutex_unlock(&server->lock);
    if (is_known && trusts_memory)
        return NULL;
    AUTO_FREE char *parent = path_parent(path);
    bool is_root = strlen(path) <= strlen(server->address.root), exists = false;
    TRY(is_root ? NULL : ensure_folder(server, c, parent, trusts_memory));
    TRY(remote_exists(c, path, &exists));
    if (!exists) {
        TRY(is_root ? sftp_require_parent(server, c) : NULL);
        err *e = err_wrap(remote_act(c, SFTP_MKDIR, path), "create \"%s\"", path);
        bool is_rivals = false;
        if (e && !(err_succeeded(remote_exists(c, path, &is_rivals)) && is_rivals))
            return e;
        err_free(e);
    }
    TRY(is_root && exists ? NULL : remote_sync_folder(c, parent));
    pthread_mutex_lock(&server->lock);
    if (!is_known)
        strings_add(&server->known_folders, str_copy(path));
    pthread_mutex_unlock(&server->lock);
    return NULL;
}

static err *prepare_place(sftp_server *server, channel *c, const char *path, bool trusts_memory)
{
    AUTO_FREE char *folder = path_parent(path);
    TRY(require_extensions(c));
    TRY(check_still_there(server, c));
    return ensure_folder(server, c, folder, trusts_memory);
}

/* No failure to write may pass for an absent object. */
static err *explain(const sftp_server *server, channel *c, err *e)
{
    if (err_is(e, ERR_NOT_FOUND))
        return err_as(ERR_SYSTEM, err_wrap(e, "its temporary file or folder has been removed"));
    if (err_is(e, ERR_SYSTEM) && err_succeeded(channel_drain(c)) && remote_is_full(c, server->address.root))
        return err_as_full(err_hint(err_wrap(e, "the server's disk is full"), "make room there"));
    return e;
}

/* Each piece is synced, or a crash of the server between two pieces would leave a hole. */
static err *fill(remote_file *file, uint64_t offset, const struct iovec *buffers, size_t count)
{
    TRY(remote_write(file, offset, buffers, count));
    TRY(remote_sync(file));
    return remote_close(file);
}

static err *remove_temporary(sftp_server *server, channel *c, void *context)
{
    (void)server;
    const draft *d = context;
    return d->temporary ? err_ignore(ERR_NOT_FOUND, remote_act(c, SFTP_REMOVE, d->temporary)) : NULL;
}

/* Each attempt has a new name, since a cut-off one may still be writing. */
static err *create_temporary(sftp_server *server, channel *c, draft *d, remote_file *file)
{
    TRY(remove_temporary(server, c, d));
    TRY(prepare_place(server, c, d->path, true));
    str_replace(&d->temporary, sftp_temporary_name(d->path));
    err *e = remote_open(c, d->temporary, OPEN_NEW, file);
    if (!err_is(e, ERR_NOT_FOUND))
        return e;
    err_free(e);
    TRY(prepare_place(server, c, d->path, false));
    return remote_open(c, d->temporary, OPEN_NEW, file);
}

static err *stage(sftp_server *server, channel *c, void *context)
{
    draft *d = context;
    AUTO_REMOTE_FILE remote_file file = {0};
    err *e = create_temporary(server, c, d, &file);
    return explain(server, c, e ? e : fill(&file, 0, d->buffers, d->count));
}

static err *is_ours(channel *c, const draft *d, bool *ours)
{
    AUTO_REMOTE_FILE remote_file file = {0};
    AUTO_BUF buf content = {0};
    sftp_attributes found;
    TRY(remote_open(c, d->path, OPEN_TO_READ, &file));
    TRY(remote_examine(&file, &found));
    *ours = found.size == d->size;
    uint64_t position = 0;
    for (size_t i = 0; i < d->count && *ours; i++) {
        size_t length = d->buffers[i].iov_len;
        buf_truncate(&content, 0);
        TRY(remote_read(&file, &position, position + length, collector_sink(&(collector){&content, length})));
        *ours = length == 0 || memcmp(buf_text(&content), d->buffers[i].iov_base, length) == 0;
    }
    return NULL;
}

/* A refusal does not give its reason. */
static err *judge_refusal(channel *c, const draft *d, bool is_repeat, err *refusal)
{
    bool exists = false, ours = false;
    err *e = remote_exists(c, d->path, &exists);
    if (!e && exists && is_repeat && err_is(refusal, ERR_NOT_FOUND))
        e = is_ours(c, d, &ours);
    if (!e && !ours && (!exists || d->base.replaces))
        return refusal;
    err_free(refusal);
    return e || ours ? e : err_new(ERR_CONFLICT, "it exists already");
}

static err *publish(sftp_server *server, channel *c, void *context)
{
    draft *d = context;
    AUTO_FREE char *folder = path_parent(d->path);
    bool is_repeat = d->may_be_renamed;
    d->may_be_renamed = true;
    err *e = remote_link(c, d->base.replaces ? SFTP_POSIX_RENAME : NULL, d->temporary, d->path);
    if (e && !err_is(e, ERR_TRANSIENT) && !err_is(e, ERR_CANCELLED))
        e = judge_refusal(c, d, is_repeat, e);
    /* The writer that came first may have died before it synced. */
    if (!e || err_is(e, ERR_CONFLICT))
        e = err_first(remote_sync_folder(c, folder), e);
    return explain(server, c, e);
}

static err *abandon(void *context)
{
    return sftp_multipart_abort(context);
}

err *sftp_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite)
{
    TRY(folder_check_key(key));
    draft d = {.base = {.store = s, .replaces = overwrite},
               .path = sftp_path_of((sftp_server *)s, key),
               .size = buffers_length(buffers, count),
               .buffers = buffers,
               .count = count};
    err *e = sftp_run(s, stage, &d, NULL);
    e = e ? e : sftp_run(s, publish, &d, NULL);
    if (e && d.temporary)
        log_and_free(LOG_DEBUG, run_shielded(CLEAN_UP_SECONDS, abandon, &d));
    free(d.path);
    free(d.temporary);
    return e;
}

typedef struct {
    draft draft;
    char *source;
} copying;

/* No object is changed in place, so two keys can share one file. */
static err *stage_link(sftp_server *server, channel *c, void *context)
{
    copying *job = context;
    sftp_attributes source;
    if (!channel_has_extension(c, SFTP_HARDLINK))
        return err_new(ERR_INVALID, "the server cannot link files");
    TRY(remote_stat(c, job->source, &source));
    job->draft.size = source.size;
    TRY(remove_temporary(server, c, &job->draft));
    TRY(prepare_place(server, c, job->draft.path, false));
    str_replace(&job->draft.temporary, sftp_temporary_name(job->draft.path));
    return remote_link(c, SFTP_HARDLINK, job->source, job->draft.temporary);
}

err *sftp_copy(store *s, const char *from, const char *to)
{
    TRY(folder_check_key(from));
    TRY(folder_check_key(to));
    copying job = {{.base.store = s, .path = sftp_path_of((sftp_server *)s, to)},
                   sftp_path_of((sftp_server *)s, from)};
    err *e = sftp_run(s, stage_link, &job, NULL);
    e = e ? e : sftp_run(s, publish, &job.draft, NULL);
    if (e && job.draft.temporary)
        log_and_free(LOG_DEBUG, run_shielded(CLEAN_UP_SECONDS, abandon, &job.draft));
    free(job.draft.path);
    free(job.draft.temporary);
    free(job.source);
    return e;
}

err *sftp_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    TRY(folder_check_key(key));
    draft *d = NEW(draft);
    *d = (draft){.path = sftp_path_of((sftp_server *)s, key), .piece_size = piece_size};
    err *e = sftp_run(s, stage, d, NULL);
    if (e)
        sftp_multipart_free(&d->base);
    else
        *out = &d->base;
    return e;
}

typedef struct {
    const draft *draft;
    uint64_t offset;
    const struct iovec *buffers;
    size_t count;
} piece;

static err *send_piece(sftp_server *server, channel *c, void *context)
{
    const piece *p = context;
    AUTO_REMOTE_FILE remote_file file = {0};
    err *e = remote_open(c, p->draft->temporary, OPEN_TO_WRITE, &file);
    return explain(server, c, e ? e : fill(&file, p->offset, p->buffers, p->count));
}

err *sftp_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    draft *d = (draft *)m;
    TRY(sftp_run(m->store, send_piece, &(piece){d, (uint64_t)number * d->piece_size, buffers, count}, NULL));
    d->size += buffers_length(buffers, count);
    return NULL;
}

err *sftp_multipart_commit(multipart *m, unsigned piece_count)
{
    (void)piece_count;
    return sftp_run(m->store, publish, m, NULL);
}

err *sftp_multipart_abort(multipart *m)
{
    return sftp_run(m->store, remove_temporary, m, NULL);
}

void sftp_multipart_free(multipart *m)
{
    free(((draft *)m)->path);
    free(((draft *)m)->temporary);
    free(m);
}
