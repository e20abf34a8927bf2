#include "wal/objects/segment_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "archive/wal_objects.h"
#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/wal_reader.h"

#define FETCHED_AT_ONCE 8
/* The server's own records begin with the two kinds of checkpoint. */
#define XLOG_MANAGER 0
#define ONLINE_CHECKPOINT 1

typedef struct {
    archive *archive;
    const char *folder;
    pthread_mutex_t lock; /* guards the outcome */
    segment_outcome *outcome;
} fetching;

void segment_outcome_free(segment_outcome *outcome)
{
    strings_free(&outcome->fetched);
    strings_free(&outcome->absent);
}

/* The server must be able to read what root has fetched. */
static err *give_to_owner_of(const char *directory, int fd)
{
    struct stat status;
    if (geteuid() == 0 && (stat(directory, &status) != 0 || fchown(fd, status.st_uid, status.st_gid) != 0))
        return err_errno("give a file to the owner of \"%s\"", directory);
    return NULL;
}

static err *fetch_one(void *context, size_t index, void *names)
{
    fetching *f = context;
    const char *name = ((char **)names)[index];
    AUTO_FREE char *path = path_join(f->folder, name);
    AUTO_STAGED staged_file file = STAGED_NONE;
    if (file_exists(path))
        return NULL;
    TRY(staged_open(f->folder, &file));
    err *e = wal_object_read(f->archive, name, file_writer_sink(&(file_writer){file.fd, path, 0}));
    bool is_absent = err_is(e, ERR_NOT_FOUND);
    TRY(err_ignore(ERR_NOT_FOUND, e));
    if (!is_absent) {
        TRY(give_to_owner_of(f->folder, file.fd));
        TRY(err_ignore(ERR_CONFLICT, staged_commit(&file, path, STAGED_DURABLE)));
    }
    pthread_mutex_lock(&f->lock);
    strings_add(is_absent ? &f->outcome->absent : &f->outcome->fetched, str_copy(name));
    pthread_mutex_unlock(&f->lock);
    return NULL;
}

static err *fetch_all(archive *a, const strings *names, const char *folder, segment_outcome *out)
{
    fetching f = {a, folder, PTHREAD_MUTEX_INITIALIZER, out};
    TRY(run_for_each(FETCHED_AT_ONCE, names->items, names->count, fetch_one, &f));
    strings_sort(&out->fetched);
    strings_sort(&out->absent);
    return NULL;
}

typedef struct {
    const char *directory;
    control control;
    history ancestry;
} server;

/* A standby is on the timeline that it has replayed, whatever its last checkpoint says. */
static err *read_server(server *s)
{
    TRY(control_read(s->directory, &s->control, NULL));
    timeline_id timeline = MAX(s->control.timeline, s->control.min_recovery_timeline);
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", s->directory, history_name(timeline).text);
    AUTO_BUF buf text = {0};
    TRY(timeline > 1 ? file_read_all(path, &text) : NULL);
    return err_wrap(history_parse(timeline, &text, &s->ancestry), "\"%s\"", path);
}

/* LSN_NEVER if they never do. */
static lsn divergence(const history *a, const history *b)
{
    lsn point = 0;
    for (size_t i = 0; i < MIN(a->count, b->count); i++) {
        if (a->items[i].timeline != b->items[i].timeline || a->items[i].begin != b->items[i].begin)
            break;
        point = MIN(a->items[i].end, b->items[i].end);
    }
    return point;
}

static label name_at(const server *s, lsn position)
{
    uint32_t size = s->control.segment_size;
    return segment_name(history_segment_owner(&s->ancestry, segment_start(position, size), size), position,
                        size);
}

static err *fetch_between(archive *a, const server *s, lsn first, lsn last, segment_outcome *out)
{
    AUTO_STRINGS strings names = {0};
    AUTO_FREE char *folder = path_join(s->directory, "pg_wal");
    uint32_t size = s->control.segment_size;
    for (lsn at = segment_start(first, size); at <= last; at += size)
        strings_add(&names, str_copy(name_at(s, at).text));
    return fetch_all(a, &names, folder, out);
}

static err *stop_at_checkpoint(void *before, const wal_record *record)
{
    bool is_checkpoint = record->resource_manager == XLOG_MANAGER && record->info >> 4 <= ONLINE_CHECKPOINT;
    return is_checkpoint && record->start < *(const lsn *)before ? err_new(ERR_ENOUGH, "found") : NULL;
}

static err *read_segment(const server *s, lsn start, uint64_t length, wal_reader *reader)
{
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", s->directory, name_at(s, start).text);
    AUTO_CLOSE int fd = -1;
    TRY(file_open(path, O_RDONLY, &fd));
    return file_stream(fd, path, 0, length, wal_reader_sink(reader));
}

/* Goes back a segment at a time, until one has a checkpoint from before the fork or is not to be had. */
static err *fetch_back_to_checkpoint(archive *a, const server *s, lsn fork, lsn *reached,
                                     segment_outcome *out)
{
    uint32_t size = s->control.segment_size;
    for (*reached = segment_start(fork - 1, size); *reached >= size; *reached -= size) {
        AUTO_WAL_READER wal_reader *reader = wal_reader_new(&(wal_visitor){stop_at_checkpoint, &fork});
        TRY(fetch_between(a, s, *reached, *reached, out));
        err *e = read_segment(s, *reached, size, reader);
        if (!e && wal_reader_is_within_record(reader))
            e = read_segment(s, *reached + size, USUAL_WAL_PAGE_SIZE, reader);
        if (e)
            return err_ignore(ERR_NOT_FOUND, err_ignore(ERR_ENOUGH, e));
    }
    return NULL;
}

static err *restore_for(archive *a, const server *target, const server *source, segment_outcome *out)
{
    cluster_identity owner, cluster = {source->control.system_id, source->control.segment_size};
    lsn fork = divergence(&target->ancestry, &source->ancestry), common = 0;
    if (target->control.system_id != cluster.system_id || fork == 0)
        return err_new(ERR_INVALID, "\"%s\" and \"%s\" are not of one cluster", target->directory,
                       source->directory);
    if (fork == LSN_NEVER)
        return err_hint(
            err_new(ERR_INVALID, "both servers are on timeline %u", history_timeline(&source->ancestry)),
            "if one has just been promoted, run CHECKPOINT on it");
    TRY(archive_owner(a, &owner));
    TRY(archive_check_owner(a, owner, cluster));
    TRY(fetch_between(a, target, round_up(fork, cluster.segment_size), target->control.checkpoint, out));
    TRY(fetch_back_to_checkpoint(a, target, fork, &common, out));
    return fetch_between(a, source, MAX(common, cluster.segment_size), source->control.checkpoint, out);
}

err *segments_restore(archive *a, const char *target, const char *source, segment_outcome *out)
{
    server rewound = {target}, followed = {source};
    err *e = read_server(&rewound);
    if (!e)
        e = read_server(&followed);
    if (!e)
        e = restore_for(a, &rewound, &followed, out);
    history_free(&rewound.ancestry);
    history_free(&followed.ancestry);
    return e;
}

err *segments_prefetch(archive *a, const char *name, unsigned count, const char *folder, segment_outcome *out)
{
    wal_name parsed;
    cluster_identity owner;
    TRY(archive_owner(a, &owner));
    uint32_t size = owner.segment_size ? owner.segment_size : USUAL_SEGMENT_SIZE;
    if (!wal_name_parse(name, &parsed) || parsed.kind != WAL_SEGMENT ||
        wal_name_start(&parsed, size) == LSN_NEVER)
        return err_new(ERR_INVALID, "\"%s\" is not the name of a segment of this cluster", name);
    AUTO_STRINGS strings names = {0};
    for (uint64_t i = 1; i <= count; i++)
        strings_add(
            &names,
            str_copy(segment_name(parsed.timeline, wal_name_start(&parsed, size) + i * size, size).text));
    AUTO_FREE char *parent = path_parent(folder);
    if (mkdir(folder, 0700) != 0 && !file_exists(folder))
        return err_errno("create \"%s\"", folder);
    int fd = -1;
    TRY(file_open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW, &fd));
    err *e = give_to_owner_of(parent, fd);
    file_close(&fd);
    return e ? e : fetch_all(a, &names, folder, out);
}
