#include "wal/hooks/fetch.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "archive/findings.h"
#include "archive/united.h"
#include "archive/wal_objects.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/pg_wal.h"
#include "wal/hooks/missing_file.h"
#include "wal/hooks/served_again.h"
#include "wal/hooks/unreplayable.h"
#include "wal/timeline/skipped.h"

#define RECORDING_SECONDS 5

/* The destination's cluster, or zeros if it lies in no data directory. */
static control local_cluster(const fetch_request *request)
{
    AUTO_FREE char *data_directory = wal_destination_data_directory(request->destination);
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

static err *install(archive *a, const fetch_request *request, staged_file *segment)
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

err *wal_fetch_install(archive *a, const fetch_request *request, staged_file *segment)
{
    TRY(install(a, request, segment));
    served_again_allow(request->destination);
    return NULL;
}

/* The server reads the history that it follows before its first segment, and keeps it from then on. */
static void remove_prefetched_histories(const char *folder)
{
    AUTO_STRINGS strings files = {0};
    wal_name name;
    err_free(dir_list(folder, &files));
    VEC_EACH (file, &files) {
        AUTO_FREE char *path = path_join(folder, *file);
        if (wal_name_parse(*file, &name) && name.kind == WAL_TIMELINE_HISTORY)
            unlink(path);
    }
}

err *wal_fetch_prefetched(archive *a, const fetch_request *request)
{
    AUTO_FREE char *folder = wal_file_beside(request->destination, PREFETCHED_FOLDER);
    staged_file segment = {.fd = -1, .temporary_path = path_join(folder, request->name)};
    err *e = file_open(segment.temporary_path, O_RDWR, &segment.fd);
    if (!e)
        e = wal_fetch_install(a, request, &segment);
    staged_close(&segment);
    remove_prefetched_histories(folder);
    rmdir(folder);
    return e;
}

bool wal_fetch_prefetched_history(const fetch_request *request)
{
    wal_name name;
    if (!wal_name_parse(request->name, &name) || name.kind != WAL_TIMELINE_HISTORY ||
        !text_equal(path_base(request->destination), "RECOVERYHISTORY"))
        return false;
    AUTO_FREE char *folder = wal_file_beside(request->destination, PREFETCHED_FOLDER);
    AUTO_FREE char *path = path_join(folder, request->name);
    AUTO_FREE char *local = wal_file_beside(request->destination, request->name);
    if (link(path, request->destination) != 0)
        return skipped_is_stand_in(local) &&
               err_succeeded(file_replace(request->destination, SKIPPED_HISTORY, strlen(SKIPPED_HISTORY)));
    served_again_allow(request->destination);
    return true;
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

/*
 * One request's download. To prove a file absent takes a read, the archive's owner and listings. None of them
 * depends on another's answer, so they are made together, as far as absence is likely. Each keeps its own
 * error, so that the one reported does not depend on which came first.
 */
typedef struct {
    archive *archive;
    const fetch_request *request;
    control local;
    sink out;
    missing_file *missing;
    bool is_whole_object;
    err *of_read, *of_owner, *of_listing;
} fetch_attempt;

/* ERR_ENOUGH if the read has settled the matter, either way. */
static err *read_object(void *argument)
{
    fetch_attempt *f = argument;
    err *e = wal_object_read_in(f->archive, f->request->name, archive_likely_codec(f->archive), f->out);
    f->is_whole_object = !e;
    f->of_read = err_ignore(ERR_NOT_FOUND, e);
    return f->is_whole_object || f->of_read ? err_new(ERR_ENOUGH, "the object is not missing") : NULL;
}

static err *check_owner(void *argument)
{
    fetch_attempt *f = argument;
    cluster_identity owner;
    err *e = archive_owner(f->archive, &owner);
    f->of_owner = e ? e : check_cluster(f->archive, owner, &f->local);
    return f->of_owner ? err_new(ERR_ENOUGH, "the listings are of no use") : NULL;
}

static err *list_around(void *argument)
{
    fetch_attempt *f = argument;
    f->of_listing = missing_file_list(f->missing);
    return NULL;
}

static err *look_around(void *argument)
{
    return err_ignore(ERR_ENOUGH, RUN_TOGETHER(argument, check_owner, list_around));
}

static err *read_or_look_around(fetch_attempt *f)
{
    if (missing_file_is_expected(f->request, &f->local))
        return RUN_TOGETHER(f, read_object, look_around);
    TRY(read_object(f));
    return look_around(f);
}

static err *download(fetch_attempt *f, bool *found)
{
    err *e = err_ignore(ERR_ENOUGH, read_or_look_around(f));
    e = err_first(e, err_first(f->of_owner, f->of_listing));
    *found = f->is_whole_object;
    if (!f->is_whole_object && !f->of_read)
        return e ? e : missing_file_resolve(f->missing, found);
    err_free(e);
    if (err_is(f->of_read, ERR_CORRUPT) && !archive_is_united(f->archive))
        log_and_free(LOG_DEBUG, err_wrap(run_shielded(RECORDING_SECONDS, record_damage,
                                                      &(damaged_fetch){f->archive, f->request, f->of_read}),
                                         "record the damage"));
    return f->of_read;
}

/* What one round of downloading came to. */
typedef struct {
    staged_file file;
    bool found, is_whole_object;
} fetch_outcome;

/* With `only_whole` it makes no listing, and so proves nothing absent. */
static err *download_afresh(archive *a, const fetch_request *request, bool only_whole, fetch_outcome *out)
{
    AUTO_FREE char *directory = path_parent(request->destination);
    staged_close(&out->file);
    *out = (fetch_outcome){STAGED_NONE};
    TRY(staged_open(directory, &out->file));
    file_writer writer = {.fd = out->file.fd, .name = request->destination};
    fetch_attempt f = {a, request, local_cluster(request), file_writer_sink(&writer)};
    if (only_whole) {
        err_free(read_object(&f));
        out->found = out->is_whole_object = f.is_whole_object;
        return f.of_read;
    }
    f.missing = missing_file_new(a, request, &f.local, f.out);
    err *e = download(&f, &out->found);
    missing_file_free(f.missing);
    out->is_whole_object = f.is_whole_object;
    return e;
}

static err *install_outcome(archive *a, const fetch_request *request, fetch_outcome *outcome)
{
    if (!outcome->found)
        return NULL;
    /* What was built from tails or other files may be longer the next time. */
    return (outcome->is_whole_object ? wal_fetch_install : install)(a, request, &outcome->file);
}

/*
 * Any other answer than the whole file can end a recovery, so it needs the word of every archive. A standby
 * asks again, so it need not wait for that, and may have the tails that are at hand.
 */
static err *decide_on_all(archive *united, const fetch_request *request, fetch_outcome *out)
{
    bool is_standby = wal_file_is_of_standby(request->destination);
    TRY(is_standby ? NULL : archive_insist(united));
    err *e = download_afresh(united, request, false, out);
    return is_standby && (e || !out->found) ? err_first(archive_silence(united), e) : e;
}

static err *fetch_from_all(archive *a, archive *known, const fetch_request *request, fetch_outcome *out)
{
    err *e = known ? download_afresh(known, request, true, out) : NULL;
    if (!e && known && out->found)
        return install_outcome(known, request, out);
    /* The file may be damaged in every archive that answered, and sound in one that did not. */
    TRY(err_ignore(ERR_KEY, err_ignore(ERR_CORRUPT, e)));
    archive *united = NULL;
    TRY(archive_unite(a, UNITE_ALL, &united));
    e = decide_on_all(united ? united : a, request, out);
    if (!e)
        e = install_outcome(united ? united : a, request, out);
    archive_close(united);
    return e;
}

/* This host may learn of the mirrors only from the marker, which it reads once the file has not come. */
static bool turns_out_to_have_mirrors(archive *a, const err *e)
{
    mirror_set set = {0};
    if (err_is(e, ERR_CORRUPT) || err_is(e, ERR_KEY))
        err_free(archive_owner(a, &(cluster_identity){0}));
    err_free(archive_mirrors_known(a, &set));
    return set.count > 0 && !err_is(e, ERR_CANCELLED);
}

static err *download_and_install(archive *a, const fetch_request *request, fetch_outcome *out)
{
    archive *known = archive_unite_known(a);
    err *e = known ? NULL : download_afresh(a, request, false, out);
    if (!known && (out->is_whole_object || !turns_out_to_have_mirrors(a, e)))
        return e ? e : install_outcome(a, request, out);
    err_free(e);
    e = fetch_from_all(a, known, request, out);
    archive_close(known);
    return e;
}

/* A server that leaves timeline 1 asks for that timeline's history, which no server writes. */
static bool cannot_exist(const fetch_request *request)
{
    return text_equal(path_base(request->destination), "RECOVERYHISTORY") &&
           text_equal(request->name, history_name(1).text);
}

err *wal_fetch(archive *a, const fetch_request *request, bool *found)
{
    fetch_outcome outcome = {STAGED_NONE};
    err *e = cannot_exist(request) ? NULL : download_and_install(a, request, &outcome);
    *found = outcome.found;
    staged_close(&outcome.file);
    return err_wrap(e, "fetch %s", request->name);
}

bool fetch_expects_absence(const fetch_request *request)
{
    control local = local_cluster(request);
    return missing_file_is_expected(request, &local);
}

bool fetch_follows_tail(const fetch_request *request)
{
    AUTO_FREE char *follow_file = wal_file_beside(request->destination, FOLLOW_TAIL_FILE);
    return request->follow_tail || file_exists(follow_file);
}
