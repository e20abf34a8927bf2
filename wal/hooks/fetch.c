#include "wal/hooks/fetch.h"

#include <fcntl.h>
#include <unistd.h>

#include "archive/findings.h"
#include "archive/wal_objects.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/pg_wal.h"
#include "wal/hooks/missing_file.h"
#include "wal/hooks/unreplayable.h"

#define RECORDING_SECONDS 5

/* The destination's cluster, or zeros if it lies in no data directory. */
static control local_cluster(const fetch_request *request)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(request->destination);
    control cluster = {0};
    err_free(control_read(data_directory, &cluster, NULL));
    return cluster;
}

/* The server takes another cluster's WAL for the end of its own, and promotes. */
static err *check_cluster(const archive *a, cluster_identity archived, const control *local)
{
    if (!local->system_id)
        return NULL;
    return archive_check_owner(a, archived, (cluster_identity){local->system_id, local->segment_size});
}

static err *deliver(staged_file *file, const fetch_request *request)
{
    if (request->is_abandoned && request->is_abandoned(request->context))
        return err_new(ERR_CANCELLED, "nobody waits for it any more");
    return staged_commit(file, request->destination, STAGED_REPLACE);
}

static err *copy_into_place(int fd, const fetch_request *request)
{
    const char *destination = request->destination;
    AUTO_FREE char *directory = path_parent(destination);
    AUTO_STAGED staged_file copy = STAGED_NONE;
    TRY(staged_open(directory, &copy));
    TRY(file_stream(fd, "the prefetched segment", 0, UINT64_MAX,
                    file_writer_sink(&(file_writer){.fd = copy.fd, .name = destination})));
    return deliver(&copy, request);
}

err *wal_fetch_install(archive *a, const fetch_request *request, staged_file *segment)
{
    wal_name name;
    if (wal_name_parse(request->name, &name) && name.kind == WAL_SEGMENT) {
        segment_header header;
        guard_reading seen;
        control local = local_cluster(request);
        TRY(segment_file_check(segment->fd, request->name, &name, &header));
        TRY(check_cluster(a, (cluster_identity){header.system_id, header.segment_size}, &local));
        TRY(tablespace_guard(segment->fd, request->name, request->destination, &seen));
        TRY(unreplayable_guard(a, request, segment->fd, &header, &seen));
    }
    /* The server syncs the file itself. Linking it into place fails if it lies on another file system. */
    err *e = deliver(segment, request);
    if (!e || err_is(e, ERR_CANCELLED))
        return e;
    err_free(e);
    return copy_into_place(segment->fd, request);
}

err *wal_fetch_prefetched(archive *a, const fetch_request *request)
{
    AUTO_FREE char *folder = wal_file_beside(request->destination, PREFETCHED_FOLDER);
    staged_file segment = {.fd = -1, .temporary_path = path_join(folder, request->name)};
    err *e = file_open(segment.temporary_path, O_RDWR, &segment.fd);
    if (!e)
        e = wal_fetch_install(a, request, &segment);
    staged_close(&segment);
    rmdir(folder);
    return e;
}

typedef struct {
    archive *archive;
    const fetch_request *request;
    const err *damage;
} damaged_fetch;

/* Records the damage as a finding. A standby retries every few seconds, so it is written only if new. */
static err *record_damage(void *argument)
{
    const damaged_fetch *d = argument;
    uint32_t size = local_cluster(d->request).segment_size;
    wal_name name;
    wal_route route;
    bool is_known = false;
    if (!size || !wal_name_parse(d->request->name, &name) || name.kind != WAL_SEGMENT)
        return NULL;
    lsn start = wal_name_start(&name, size);
    AUTO_FREE char *object = wal_object_key(d->request->name, archive_likely_codec(d->archive));
    stored_finding found = {FOUND_DAMAGED_SEGMENT, .wal = {name.timeline, start, start + size},
                            .object = object, .problem = (char *)err_message(d->damage)};
    AUTO_FREE char *key = finding_key(&found);
    TRY(archive_route(d->archive, &name, &route));
    if (!route.holder)
        return NULL;
    TRY(store_exists(archive_store(route.holder), key, &is_known));
    return is_known ? NULL : finding_put(route.holder, &found);
}

static err *download(archive *a, const fetch_request *request, staged_file *file, bool *found)
{
    sink out = file_writer_sink(&(file_writer){.fd = file->fd, .name = request->destination});
    err *e = wal_object_read_in(a, request->name, archive_likely_codec(a), out);
    *found = !e;
    if (err_is(e, ERR_CORRUPT))
        log_and_free(LOG_DEBUG,
                     err_wrap(run_shielded(RECORDING_SECONDS, record_damage, &(damaged_fetch){a, request, e}),
                              "record the damage"));
    if (!err_is(e, ERR_NOT_FOUND))
        return e;
    err_free(e);

    cluster_identity owner;
    control local = local_cluster(request);
    TRY(archive_owner(a, &owner));
    TRY(check_cluster(a, owner, &local));
    return missing_file_resolve(a, request, &local, out, found);
}

/* A server that leaves timeline 1 asks for that timeline's history, which no server writes. */
static bool cannot_exist(const fetch_request *request)
{
    return text_equal(path_base(request->destination), "RECOVERYHISTORY") &&
           text_equal(request->name, history_name(1).text);
}

err *wal_fetch(archive *a, const fetch_request *request, bool *found)
{
    AUTO_FREE char *directory = path_parent(request->destination);
    AUTO_STAGED staged_file file = STAGED_NONE;
    *found = false;
    if (cannot_exist(request))
        return NULL;
    err *e = staged_open(directory, &file);
    if (!e)
        e = download(a, request, &file, found);
    if (!e && *found)
        e = wal_fetch_install(a, request, &file);
    return err_wrap(e, "fetch %s", request->name);
}

bool fetch_follows_tail(const fetch_request *request)
{
    AUTO_FREE char *follow_file = wal_file_beside(request->destination, FOLLOW_TAIL_FILE);
    return request->follow_tail || file_exists(follow_file);
}
