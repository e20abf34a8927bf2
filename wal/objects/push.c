/*
 * Stores one file of pg_wal in the archive.
 *
 * The server may remove a segment as soon as we report success, so success must mean that the archive durably
 * holds its WAL. The rules:
 *
 * - A segment's records are checked as it is compressed, and the upload is completed only if they are sound.
 * - Nothing is overwritten. If the name is taken, we compare. The same records are a success, since a push
 *   may be repeated and a standby or a receiver may have been first. Other records mean two writers.
 * - The file must belong here: to this cluster, to this branch, and not to a copy (wal/objects/role.h).
 */
#include "wal/objects/push.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "archive/policy.h"
#include "archive/terms.h"
#include "archive/wal_objects.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/pg_wal.h"
#include "postgres/postmaster.h"
#include "postgres/wal_record.h"
#include "storage/upload.h"
#include "wal/blanked_records.h"
#include "wal/objects/compare.h"
#include "wal/objects/role.h"
#include "wal/objects/stamp.h"
#include "wal/objects/wal_metadata.h"

#define MOST_UPLOADS 3

typedef struct {
    archive *archive;
    const char *path;
    push_mode mode;
    int fd;
    uint64_t size;
    wal_name name;
    segment_header header; /* of a segment, whole or partial */
    bool created;
    wal_stamp stamp;

    /* Of one pass over the file. */
    const char *key;
    uint64_t taken;
    task_group group;
    hasher *hasher;
    wal_reader *reader;
    envelope form;
    wrapper *wrapper; /* NULL while it only reads */
    digest content;
    wal_extent extent;
    lsn minimal; /* its first record that sets wal_level = minimal, or 0 */
    bool was_multipart;
} push;

static err *hash_bytes(void *context, const void *data, size_t length)
{
    hasher_add(context, data, length);
    return NULL;
}

err *wal_file_digest(const char *path, digest *content)
{
    AUTO_CLOSE int fd = -1;
    TRY(file_open(path, O_RDONLY, &fd));
    hasher *h = hasher_new();
    err *e = file_stream(fd, path, 0, UINT64_MAX, (sink){hash_bytes, h});
    *content = hasher_finish(h);
    return e;
}

static err *take_bytes(void *context, const void *data, size_t length)
{
    push *p = context;
    p->taken += length;
    hasher_add(p->hasher, data, length);
    if (wal_name_holds_records(&p->name))
        TRY(sink_write(wal_reader_sink(p->reader), data, length));
    return p->wrapper ? sink_write(wrapper_sink(p->wrapper), data, length) : NULL;
}

/* Sets `content` and `extent`, also after a failure. */
static err *take_all(push *p)
{
    p->taken = 0;
    p->hasher = hasher_new();
    p->reader = wal_reader_new_finding_minimal(&p->minimal);
    err *e = file_stream(p->fd, p->path, 0, p->size, (sink){take_bytes, p});
    p->content = hasher_finish(p->hasher);
    p->extent = wal_reader_extent(p->reader);
    wal_reader_free(p->reader);
    return e || p->taken == p->size ? e : err_new(ERR_SYSTEM, "it changed its size while it was read");
}

static err *check_what_was_read(const push *p)
{
    if (p->mode != PUSH_OFFERED && !wal_file_is_ready(p->path))
        return err_new(ERR_TRANSIENT, "it is no longer marked ready");
    if (p->name.kind != WAL_SEGMENT || !p->extent.stopped)
        return NULL;
    return err_hint(err_new(ERR_CORRUPT, "its records stop at %s, short of its end: %s",
                            format_lsn(p->extent.sound_until).text, p->extent.stopped),
                    "archive only segments that the server has finished; if this one is, it was damaged on "
                    "disk: push a standby's copy, or take a new backup and then skip it");
}

static err *compress(void *task)
{
    push *p = task;
    archive *a = p->archive;
    upload *u = upload_new(archive_engine(a), archive_store(a), &p->group, p->key, p->size);
    p->wrapper = wrapper_new(p->form, p->size, upload_sink(u));
    /*
     * The server is waiting for this one. Uploads that run ahead already keep the cores busy, with one each.
     */
    if (p->mode == PUSH_OFFERED && wal_name_holds_records(&p->name))
        encoder_use_threads(wrapper_encoder(p->wrapper), archive_engine(a)->size.jobs);

    err *e = take_all(p);
    AUTO_BUF buf trailer = {0};
    if (p->name.kind == WAL_SEGMENT) {
        p->stamp = stamp_of_file(p->path, &p->header);
        /* Record the clock's offset only on a primary's host, whose clock timed the commits. */
        store_clock clock = p->stamp.finished ? store_read_clock(archive_store(a)) : (store_clock){0};
        p->stamp.has_clock_offset = clock.is_known;
        p->stamp.clock_offset = clock.offset;
        stamp_append(&p->stamp, p->form.codec, &trailer);
    }
    if (!e)
        e = wal_compare_prepare(p->wrapper, &p->name, p->fd, p->path);
    if (!e)
        e = wrapper_finish(p->wrapper, &trailer);
    p->was_multipart = upload_is_multipart(u);
    wrapper_free(p->wrapper);
    p->wrapper = NULL;

    return upload_end(u, e ? e : check_what_was_read(p));
}

static err *store_as(push *p, const char *key, envelope form)
{
    p->key = key;
    p->form = form;
    /* A store may refuse to finish an upload that another request for the key has overlapped. */
    for (int upload_count = 1;; upload_count++) {
        group_begin(&p->group);
        pool_submit(archive_engine(p->archive)->cpu, &p->group, compress, p);
        err *e = group_end(&p->group, NULL);
        if (!e)
            break;
        if (!err_is(e, ERR_CHANGED) || upload_count == MOST_UPLOADS)
            return err_is(e, ERR_CHANGED) ? err_as(ERR_TRANSIENT, e) : e;
        log_and_free(LOG_WARNING, err_wrap(e, "starting again"));
    }
    /* An earlier attempt that was killed may have left the pieces of its upload behind. */
    if (p->was_multipart)
        log_and_free(LOG_DEBUG, store_abort_uploads(archive_store(p->archive), key));
    return NULL;
}

/* Two nodes promoted at different points offer the same name, one a prefix of the other. */
static err *keep_longer_partial(push *p)
{
    AUTO_FREE char *key = str_format(OWN_FOLDER "partial/%08X-%016" PRIX64 ZSTD_EXTENSION, p->name.timeline,
                                     p->extent.sound_until);
    log_warning("%s is archived already with fewer records; keeping this copy as %s", path_base(p->path),
                key);
    return err_ignore(ERR_CONFLICT, store_as(p, key, archive_own_form(p->archive)));
}

/*
 * Records a split if a running primary's file conflicts. Its commits are in no stored WAL, so nothing else
 * shows it.
 */
static err *note_second_primary(const push *p)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(p->path);
    AUTO_TERM_BOOK term_book book = {0};
    if (p->name.kind == WAL_PARTIAL || p->name.kind == WAL_BACKUP_HISTORY ||
        !server_runs_as_primary(data_directory) || !wal_file_is_ready(p->path))
        return NULL;
    TRY(term_book_load(p->archive, &book));
    return term_book_note_split(p->archive, &book, (noted_split){p->name.timeline, p->name.timeline});
}

/* The name is taken. Succeeds if the archived file holds the same WAL. */
static err *settle_conflict(push *p, const char *name)
{
    wal_comparison found;
    err *e =
        err_wrap(wal_compare(p->archive, name, p->fd, p->path, &found), "compare with the archived copy");
    if (err_is(e, ERR_CORRUPT))
        e = err_hint(e, "to replace the damaged object with this file, first remove it with `wal-c st rm`");
    TRY(e);
    if (found.identical)
        return NULL;
    if (wal_name_holds_records(&p->name)) {
        /* Bytes past the last record mean nothing, and differ between a primary and its standby. */
        lsn ours = p->extent.sound_until, theirs = found.archived_extent.sound_until;
        bool agree = p->header.page.address + found.first_difference >= MIN(ours, theirs);
        if (agree && (ours == theirs || p->name.kind == WAL_PARTIAL))
            return ours > theirs ? keep_longer_partial(p) : NULL;
    }
    log_and_free(LOG_WARNING, err_wrap(note_second_primary(p), "note the split"));
    return err_hint(err_new(ERR_CONFLICT,
                            "%s already holds %s with different content, from byte %" PRIu64
                            " on; the archived copy was kept",
                            archive_location(p->archive), name, found.first_difference),
                    "two servers are writing the same timeline into this archive: stop the one that should "
                    "not, or give it an archive of its own");
}

static err *confirm(push *p, const char *name)
{
    TRY(take_all(p));
    TRY(check_what_was_read(p));
    TRY(settle_conflict(p, name));
    return check_what_was_read(p);
}

static err *store_once(push *p, const char *name)
{
    envelope form = archive_form_now(p->archive);
    AUTO_FREE char *key = wal_object_key(name, form.codec);
    err *e = wal_object_check_other_codecs(p->archive, name, form.codec);
    bool is_taken = err_is(e, ERR_CONFLICT);
    if (!e)
        e = store_as(p, key, form);
    p->created = !e;
    if (!err_is(e, ERR_CONFLICT))
        return e;
    err_free(e);
    return is_taken ? confirm(p, name) : settle_conflict(p, name);
}

/*
 * Whether the timeline of this history file forks from the segment's, no later than where its records stop.
 */
static bool history_leaves_by_here(const push *p, const char *path, timeline_id timeline)
{
    AUTO_BUF buf text = {0};
    AUTO_HISTORY history h = {0};
    err_free(file_read_all(path, &text));
    err_free(history_parse(timeline, &text, &h));
    const history_span *span = history_find(&h, p->name.timeline);
    /* The fork lies in an earlier segment if the record that followed it was long and never finished. */
    return span && span->end <= p->extent.sound_until;
}

/* With archive_mode=always, a standby that follows a promotion offers its unfinished segment. */
static bool timeline_ends_here(const push *p)
{
    AUTO_FREE char *directory = path_parent(p->path);
    AUTO_STRINGS strings files = {0};
    err_free(dir_list(directory, &files));
    VEC_EACH (file, &files) {
        wal_name name;
        AUTO_FREE char *path = path_join(directory, *file);
        if (wal_name_parse(*file, &name) && name.kind == WAL_TIMELINE_HISTORY &&
            history_leaves_by_here(p, path, name.timeline))
            return true;
    }
    return false;
}

static err *store_segment(push *p)
{
    TRY(segment_file_check(p->fd, p->path, &p->name, &p->header));
    TRY(wal_file_check_version(p->path, p->header.page.magic));
    TRY(blanked_records_undo_own(p->path, &p->fd));
    TRY(archive_claim(p->archive, (cluster_identity){p->header.system_id, p->header.segment_size}));
    if (p->mode == PUSH_CONFIRM)
        return confirm(p, path_base(p->path));
    err *e = store_once(p, path_base(p->path));
    if (!err_is(e, ERR_CORRUPT) || p->name.kind != WAL_SEGMENT || !p->extent.stopped ||
        !timeline_ends_here(p))
        return e;
    err_free(e);
    p->name.kind = WAL_PARTIAL;
    return store_once(p, label_of("%s.partial", path_base(p->path)).text);
}

static err *push_segment(push *p)
{
    TRY(store_segment(p));
    if (!p->minimal)
        return NULL;
    log_warning(
        "the server ran with wal_level = minimal from %s on, so no earlier backup can be recovered past "
        "that; run `wal-c backup-push` now",
        format_lsn(p->minimal).text);
    return wal_mark_store(p->archive, MARK_MINIMAL, p->name.timeline, p->minimal, p->header.segment_size);
}

static err *check_text_file(const push *p)
{
    AUTO_BUF buf text = {0};
    AUTO_HISTORY history h = {0};
    if (p->size == 0 || p->size > HISTORY_FILE_LIMIT)
        return err_new(ERR_CORRUPT, "a history file cannot have %" PRIu64 " bytes", p->size);
    TRY(file_read_all(p->path, &text));
    if (strlen(buf_text(&text)) != text.length || !wal_text_opens_well(text.data, text.length))
        return err_new(ERR_CORRUPT, "it is not text");
    if (p->name.kind != WAL_TIMELINE_HISTORY)
        return NULL;
    return history_parse(p->name.timeline, &text, &h);
}

/* These files do not say whose they are, so the data directory around them does. */
static err *push_text_file(push *p)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(p->path);
    control cluster;
    err *e = control_read(data_directory, &cluster, NULL);
    bool is_known = !e;
    TRY(err_ignore(ERR_NOT_FOUND, e));
    TRY(is_known ? archive_claim(p->archive, (cluster_identity){cluster.system_id, cluster.segment_size})
                 : archive_check_key(p->archive));
    return store_once(p, path_base(p->path));
}

static err *open_and_check(push *p)
{
    if (!wal_name_parse(path_base(p->path), &p->name))
        return err_hint(err_new(ERR_INVALID, "not the name of a WAL segment, history or backup history file"),
                        "archive_command should be 'wal-c wal-push %%p'");
    TRY(file_open(p->path, O_RDONLY, &p->fd));
    struct stat status;
    if (fstat(p->fd, &status) != 0)
        return err_errno("examine it");
    p->size = (uint64_t)status.st_size;
    return wal_name_holds_records(&p->name) ? NULL : check_text_file(p);
}

static err *push_opened(push *p)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(p->path);
    TRY(role_check_writer(p->archive, data_directory));
    TRY(archive_load_branch(p->archive));
    if (!archive_inherits(p->archive, p->name.timeline)) {
        TRY(wal_name_holds_records(&p->name) ? push_segment(p) : push_text_file(p));
        return wal_metadata_store(p->archive, p->path);
    }
    /* The parent has what the other kinds of file say, up to the fork. */
    if (p->name.kind != WAL_SEGMENT)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "timeline %u belongs to the parent of branch %s", p->name.timeline,
                archive_branch_name(p->archive)),
        "only a server made by `wal-c branch create` or `wal-c restore --branch` writes to a branch");
}

/*
 * No recovery reads a backup history file, but the server archives nothing newer until it succeeds. So one
 * that is damaged, or differs from the archived one, is skipped with a warning. A failure of the store is
 * still an error, since a retry can succeed.
 */
static err *push_backup_history(push *p)
{
    /* No backup starts at a segment's first byte. Such a name serves only to wake the archiver. */
    if (text_ends_with(p->path, ".00000000.backup"))
        return NULL;
    err *e = open_and_check(p);
    bool is_unfit = e && file_exists(p->path) && !err_is(e, ERR_CANCELLED);
    if (!e)
        e = push_opened(p);
    if (!is_unfit && !err_is(e, ERR_CORRUPT) && !err_is(e, ERR_CONFLICT))
        return e;
    log_warning("not archiving %s, which no recovery needs: %s", path_base(p->path), err_message(e));
    err_free(e);
    return NULL;
}

static err *open_and_push(push *p)
{
    if (text_ends_with(p->path, ".backup"))
        return push_backup_history(p);
    TRY(open_and_check(p));
    return push_opened(p);
}

void wal_push_mark_whole(const char *path, const push_outcome *outcome)
{
    segment_header header = {.page.address = outcome->unmarked_start, .segment_size = outcome->segment_size};
    wal_name name;
    if (!outcome->unmarked_start || !wal_name_parse(path_base(path), &name) ||
        stamp_of_file(path, &header).whole_until != outcome->unmarked_start)
        return;
    for (size_t i = 0; i < outcome->unmarked.count; i++)
        log_and_free(LOG_WARNING,
                     err_wrap(wal_mark_store(outcome->unmarked.items[i], MARK_WHOLE, name.timeline,
                                             outcome->unmarked_start, outcome->segment_size),
                              "record that the archive is whole up to %s", path_base(path)));
}

typedef struct {
    archive *first;
    const char *path;
    push_mode mode;
    pthread_mutex_t lock;
    push_outcome outcome; /* under `lock` */
} shared_push;

static err *push_into(void *context, archive *a)
{
    shared_push *shared = context;
    /* That another writer has stored it in the first archive says nothing of a mirror. */
    push_mode mode = shared->mode == PUSH_CONFIRM && a != shared->first ? PUSH_AHEAD : shared->mode;
    push p = {.archive = a, .path = shared->path, .mode = mode, .fd = -1};
    err *e = open_and_push(&p);
    file_close(&p.fd);
    TRY(e);
    lsn start = p.header.page.address;
    bool stamp_says_whole = stamp_fits(p.form.codec) && p.stamp.whole_until == start;
    push_outcome *outcome = &shared->outcome;
    pthread_mutex_lock(&shared->lock);
    outcome->content = p.content;
    outcome->created |= p.created;
    outcome->segment_size = p.header.segment_size;
    if (p.created && p.name.kind == WAL_SEGMENT && !stamp_says_whole) {
        outcome->unmarked_start = start;
        outcome->unmarked.items[outcome->unmarked.count++] = a;
    }
    pthread_mutex_unlock(&shared->lock);
    return NULL;
}

err *wal_push(archive *a, const char *path, push_mode mode, push_outcome *outcome)
{
    shared_push shared = {a, path, mode, PTHREAD_MUTEX_INITIALIZER};
    struct stat status = {0};
    stat(path, &status);
    err *e = fan_out(a, &(shared_write){push_into, &shared, (uint64_t)status.st_size, true},
                     &shared.outcome.holders);
    if (outcome)
        *outcome = shared.outcome;
    return err_wrap(e, "archive \"%s\"", path);
}
