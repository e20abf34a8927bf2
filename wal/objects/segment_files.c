#include "wal/objects/segment_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "archive/wal_objects.h"
#include "base/file.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/control.h"

#define FETCHED_AT_ONCE 8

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

/* A standby is on the timeline that it has replayed, whatever its last checkpoint says. */
static err *read_server(const char *directory, control *cluster, history *ancestry)
{
    TRY(control_read(directory, cluster, NULL));
    timeline_id timeline = MAX(cluster->timeline, cluster->min_recovery_timeline);
    AUTO_FREE char *path = str_format("%s/pg_wal/%s", directory, history_name(timeline).text);
    AUTO_BUF buf text = {0};
    TRY(timeline > 1 ? file_read_all(path, &text) : NULL);
    return err_wrap(history_parse(timeline, &text, ancestry), "\"%s\"", path);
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

err *segments_restore(archive *a, const char *target, const char *source, segment_outcome *out)
{
    control of_target, of_source;
    AUTO_HISTORY history targets = {0};
    AUTO_HISTORY history sources = {0};
    cluster_identity owner;
    TRY(read_server(target, &of_target, &targets));
    TRY(read_server(source, &of_source, &sources));
    lsn fork = divergence(&targets, &sources);
    if (of_target.system_id != of_source.system_id || fork == 0)
        return err_new(ERR_INVALID, "\"%s\" and \"%s\" are not of one cluster", target, source);
    if (fork == LSN_NEVER)
        return err_hint(err_new(ERR_INVALID, "both servers are on timeline %u", history_timeline(&sources)),
                        "if one has just been promoted, run CHECKPOINT on it");
    uint32_t size = of_source.segment_size;
    TRY(archive_owner(a, &owner));
    TRY(archive_check_owner(a, owner, (cluster_identity){of_source.system_id, size}));
    AUTO_STRINGS strings names = {0};
    for (lsn at = segment_start(fork, size); at <= of_source.checkpoint; at += size)
        strings_add(&names, str_copy(segment_name(history_segment_owner(&sources, at, size), at, size).text));
    AUTO_FREE char *folder = path_join(source, "pg_wal");
    return fetch_all(a, &names, folder, out);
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
