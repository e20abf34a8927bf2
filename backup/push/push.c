/*
 * Takes a backup of a running server.
 *
 * A backup exists once its sentinel does, so everything that a restore needs must be stored before that:
 * 1. Connect (origin.h), claim the archive, and choose the method (choice.h).
 * 2. Start the backup on the server. Its start position decides the parent (parent.h) and the name, which is
 *    claimed with a lease (unfinished_backup.h).
 * 3. List the files. For an incremental, find the changed pages (method.h, changes.h). Keep what an
 *    interrupted backup has stored (resume.h), and pack the rest (packer.h).
 * 4. Stop the backup on the server. Store the label, pg_control, the index's root (manifest.h) and the
 *    outline (outline_draft.h).
 * 5. Wait for the backup's WAL (wal_wait.h) or stream it (own_wal.h), and extend the locks (chain_lock.h).
 * 6. Write the sentinel. Then the mirrors that have followed write theirs (followers.h).
 */
#include "backup/push/push.h"

#include <string.h>

#include "backup/catalog/permanence.h"
#include "backup/catalog/readings.h"
#include "backup/format/layout.h"
#include "backup/push/chain_lock.h"
#include "backup/push/manifest.h"
#include "backup/push/method.h"
#include "backup/push/names.h"
#include "backup/push/own_wal.h"
#include "backup/push/resume.h"
#include "backup/push/unfinished_backup.h"
#include "backup/push/wal_wait.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/timer.h"

#define WATCH_SECONDS 1.0
#define NEW_START_POLL_SECONDS 2.0

typedef struct {
    archive *archive;
    const backup_request *request;
    backup_choice choice;
    backup_result *result;
    backup_info *backup; /* the result's */
    origin origin;
    unfinished_backup unfinished;
    page_checker *checker;
    outline_draft *outline;
    followers *followers;
    strings interrupted;   /* the names of earlier backups that have no sentinel */
    own_wal *wal;          /* NULL if the archiver brings it */
    history final_history; /* the server's, at the end */

    /* For an incremental. */
    catalog earlier;
    history history; /* the server's, at the start */
    chain parent;
    method_choice method;
    change_list changes;
} backup_run;

static err *claim_archive(void *argument)
{
    const backup_run *run = argument;
    const control *cluster = &run->origin.cluster;
    return archive_claim_afresh(run->archive, (cluster_identity){cluster->system_id, cluster->segment_size});
}

static err *list_unfinished(void *argument)
{
    backup_run *run = argument;
    return resume_list_unfinished(run->archive, &run->interrupted);
}

static err *prepare(backup_run *run)
{
    const origin *o = &run->origin;
    TRY(origin_open(run->archive, &run->request->origin, &run->origin));
    bool would_lack_wal = !o->is_standby && !o->archives && !run->request->with_wal;
    if (would_lack_wal && !run->request->with_wal_if_unarchived)
        return err_hint(
            err_new(ERR_INVALID, "archive_mode is off, and a backup cannot be restored without its WAL"),
            "run `wal-c init`, then restart the server; or add --with-wal");
    if (would_lack_wal)
        log_warning("archive_mode is off, so the backup brings its own WAL, and restores nothing later");
    TRY(choice_check_origin(&run->choice, o));
    TRY(RUN_TOGETHER(run, claim_archive, list_unfinished));
    TRY(choice_apply_policy(&run->choice, run->archive, o, &run->result->reason));
    const session *server = o->server ? o->server : replication_session(o->access.walsender);
    return run->request->with_wal || would_lack_wal
               ? own_wal_open(run->archive, server, o->server, o->archives, &run->wal)
               : NULL;
}

/* A timeline whose history file is gone counts as having no ancestors. */
static err *read_history(backup_run *run, timeline_id id, history *out)
{
    AUTO_BUF buf text = {0};
    TRY(origin_history(&run->origin, id, &text));
    history_free(out);
    return history_parse(id, &text, out);
}

/*
 * If the parent's Object Lock cannot be extended, a locked incremental would only seem safe, so take a full
 * backup.
 */
static err *give_up_unlockable_parent(backup_run *run)
{
    err *e = chain_lock_try(run->archive, &run->parent);
    if (run->choice.parent.name || !(err_is(e, ERR_DENIED) || err_is(e, ERR_INVALID)))
        return e;
    log_and_free(LOG_WARNING, e);
    chain_free(&run->parent);
    str_replace(&run->result->reason, str_copy("the lock of the backup to build on cannot be extended"));
    return NULL;
}

/* Otherwise a mirror would get no further backup until the chain ends. */
static void give_up_unshared_parent(backup_run *run)
{
    const backup_sharing *sharing = &run->request->sharing;
    for (size_t i = 0; i < sharing->others.count && run->parent.count > 0 && !run->choice.parent.name; i++) {
        char *objection = sharing->object_to_parent(sharing->others.items[i], run->parent.items[0].backup);
        if (objection) {
            chain_free(&run->parent);
            str_replace(&run->result->reason, objection);
        }
    }
}

static err *choose_parent(backup_run *run)
{
    backup_info *backup = run->backup;
    chain_free(&run->parent);
    TRY(read_history(run, backup->timeline, &run->history));
    TRY(parent_choose(&run->earlier, &run->choice.parent,
                      &(parent_needs){&run->origin.cluster, &run->history, backup->start}, &run->parent,
                      &run->result->reason));
    give_up_unshared_parent(run);
    TRY(give_up_unlockable_parent(run));
    const backup_info *parent = run->parent.count ? run->parent.items[0].backup : NULL;
    str_replace(&backup->parent, parent ? str_copy(parent->name) : NULL);
    str_replace(&backup->full, parent ? str_copy(VEC_LAST(&run->parent)->backup->name) : NULL);
    backup->parent_start = parent ? parent->start : 0;
    backup->depth = (unsigned)run->parent.count;
    return NULL;
}

static err *start_on_server(void *argument)
{
    backup_run *run = argument;
    return origin_start(&run->origin, !run->request->spread_checkpoint);
}

static err *load_earlier(void *argument)
{
    backup_run *run = argument;
    catalog_free(&run->earlier);
    return catalog_load(run->archive, &run->earlier);
}

/* Leaves `*existing` without a name unless a complete backup has this start point. */
static err *start_under_lease(backup_run *run, backup_info *existing)
{
    backup_info *backup = run->backup;
    bool incremental = run->choice.method != BACKUP_FULL;
    TRY(RUN_TOGETHER(run, start_on_server, incremental ? load_earlier : NULL));
    backup->start = run->origin.mode.start;
    backup->timeline = run->origin.mode.timeline;
    backup->start_time = run->origin.mode.start_time;
    if (incremental)
        TRY(choose_parent(run));
    str_replace(&backup->name,
                backup_name(segment_name(backup->timeline, backup->start, run->origin.cluster.segment_size),
                            backup->parent));
    return unfinished_claim(&run->unfinished, existing);
}

/*
 * A standby starts its backups at the last checkpoint that it has replayed, and cannot cause a new one, so
 * the name may be taken. Abandons this attempt. If no WAL segment has been finished since the existing
 * backup, and it is not known to be damaged, that backup becomes the result.
 */
static err *give_way_to(backup_run *run, backup_info *existing)
{
    lsn replayed = LSN_NEVER;
    TRY(origin_abandon(&run->origin, &replayed));
    TRY(unfinished_yield(&run->unfinished));
    run->result->unchanged = replayed <= round_up(existing->finish, run->origin.cluster.segment_size);
    if (run->result->unchanged) {
        chain_free(&run->parent);
        TRY(load_earlier(run));
        run->result->unchanged =
            !catalog_damaged_member(&run->earlier, catalog_find(&run->earlier, existing->name));
    }
    if (run->result->unchanged) {
        backup_info_free(run->backup);
        *run->backup = *existing;
        *existing = (backup_info){0};
    }
    return NULL;
}

static err *claim_name(backup_run *run)
{
    double deadline = clock_elapsed() + run->request->wal_timeout;
    for (bool first = true;; first = false) {
        AUTO_BACKUP_INFO backup_info existing = {0};
        TRY(start_under_lease(run, &existing));
        if (!existing.name)
            return NULL;
        TRY(give_way_to(run, &existing));
        if (run->result->unchanged)
            return NULL;
        if (clock_elapsed() > deadline)
            return err_hint(err_new(ERR_CONFLICT,
                                    "backup %s already starts at the server's newest checkpoint",
                                    run->backup->name),
                            "run CHECKPOINT on the primary, then try again");
        if (first)
            log_info(
                "backup %s already starts at the server's newest checkpoint; waiting for the next, which "
                "CHECKPOINT on the primary brings at once",
                run->backup->name);
        TRY(cancel_sleep(NEW_START_POLL_SECONDS));
    }
}

static err *list_items(session *server, const char *sql, index_items *items)
{
    AUTO_ROWS PGresult *rows = NULL;
    TRY(session_query(server, sql, NULL, &rows));
    for (int i = 0; i < PQntuples(rows); i++)
        VEC_PUSH(items, (index_item){(uint32_t)strtoul(PQgetvalue(rows, i, 0), NULL, 10),
                                     str_copy(PQgetvalue(rows, i, 1))});
    return NULL;
}

static err *describe_cluster(backup_run *run)
{
    backup_info *backup = run->backup;
    backup->system_id = run->origin.cluster.system_id;
    backup->server_version = run->origin.version;
    backup->host = str_copy(run->origin.host);
    backup->data_directory = str_copy(run->origin.files.root);
    backup->unsorted = run->origin.kind == ORIGIN_STREAM;
    backup->unarchived = run->wal && !run->origin.archives;
    backup->permanent = run->request->permanent;
    backup->user_data = json_deep_copy(run->request->user_data);
    run->unfinished.index.seed = backup->parent ? run->parent.items[0].index.seed : random64();
    run->unfinished.index.parent = backup->parent ? run->parent.items[0].backup->index : (index_seal){0};
    run->unfinished.index.tablespace_folder = origin_tablespace_folder(&run->origin);
    if (!run->origin.server)
        return NULL;
    TRY(list_items(run->origin.server, "SELECT oid, datname FROM pg_database ORDER BY 1",
                   &run->unfinished.index.databases));
    AUTO_ROWS PGresult *slots = NULL;
    TRY(session_query(run->origin.server,
                      "SELECT slot_name FROM pg_replication_slots WHERE NOT temporary ORDER BY 1", NULL,
                      &slots));
    for (int i = 0; i < PQntuples(slots); i++)
        strings_add(&run->unfinished.index.replication_slots, str_copy(PQgetvalue(slots, i, 0)));
    return NULL;
}

static err *watch_server(void *argument)
{
    return origin_check(&((backup_run *)argument)->origin);
}

static err *store_names(void *argument)
{
    const backup_run *run = argument;
    return names_store(run->archive, run->backup->name, run->origin.server, &run->unfinished.index.databases);
}

static const change_list *changes_of(const backup_run *run)
{
    return run->backup->parent ? &run->changes : NULL;
}

static err *find_changes(backup_run *run)
{
    TRY(method_read_wal(&run->method));
    run->result->method = run->method.map ? BACKUP_WAL : BACKUP_SCAN;
    str_replace(&run->result->reason, str_copy(run->method.reason));
    log_info("building on %s by %s: %s", run->backup->parent, backup_method_name(run->result->method),
             run->method.reason);
    return changes_find(&(change_search){&run->parent, run->method.map, run->checker,
                                         run->origin.cluster.pages_per_file,
                                         outline_draft_pack(run->outline)},
                        &run->origin.files, &run->changes);
}

static err *resume(backup_run *run, packer_job *job)
{
    err *e = resume_backup(&(resume_request){job, run->unfinished.lease, &run->origin.files, changes_of(run),
                                             &run->interrupted, run->unfinished.is_marked,
                                             run->request->no_resume || run->origin.kind == ORIGIN_STREAM});
    run->unfinished.is_marked |= job->resumable;
    run->result->bytes_resumed = run->backup->held_size;
    return e;
}

static int compare_first_paths(const void *a, const void *b)
{
    return strcmp(((const index_part *)a)->first_path, ((const index_part *)b)->first_path);
}

static err *pack_data(backup_run *run, packer_job *job)
{
    TRY(origin_scan(&run->origin));
    run->origin.files.rate = run->origin.stream.rate = &archive_engine(run->archive)->disk_rate;
    run->unfinished.index.tablespaces = run->origin.files.tablespaces;
    run->origin.files.tablespaces = (index_items){0};
    if (!run->backup->parent && run->result->reason)
        log_info("taking a full backup: %s", run->result->reason);
    stream_source *stream = run->origin.kind == ORIGIN_STREAM ? &run->origin.stream : NULL;
    uint64_t size = stream ? stream->backup.size : run->origin.files.size;
    log_info("backing up %s as %s", format_size(size).text, run->backup->name);
    outline_draft_expect(run->outline, &run->origin.files);
    outline_draft_watch_cache(run->outline, &run->origin.files);
    if (run->backup->parent)
        TRY(find_changes(run));
    TRY(resume(run, job));
    job->progress = progress_start("backing up", run->backup->parent ? run->changes.bytes_to_send : size);
    progress_add(job->progress, run->result->bytes_resumed);
    err *e = stream ? pack_stream(job, stream, &run->origin.files)
                    : pack_source(job, &run->origin.files, changes_of(run), NULL);
    progress_end(job->progress);
    job->progress = NULL;
    if (!stream)
        VEC_SORT(&job->index->parts, compare_first_paths);
    VEC_EACH (entry, &run->origin.files.entries)
        run->result->file_count += !entry->vanished && !entry->is_directory;
    run->result->bytes_read = run->changes.bytes_read + run->backup->held_size;
    return e ? e : pack_draft_complete(outline_draft_pack(run->outline), stream ? NULL : &run->origin.files);
}

static err *stop_and_pack_last_files(backup_run *run, const packer_job *job)
{
    AUTO_BUF buf control_bytes = {0};
    TRY(origin_stop(&run->origin, &control_bytes));
    run->unfinished.index.has_checksums = run->origin.cluster.has_checksums;
    backup_info *backup = run->backup;
    backup->from_standby = run->origin.is_standby;
    backup->finish = run->origin.mode.finish;
    backup->finish_timeline = run->origin.mode.finish_timeline;
    backup->finish_time = run->origin.mode.finish_time;
    backup->damaged_pages =
        page_checker_report(run->checker, backup->finish) + run->origin.stream.backup.damaged_pages;

    source labels = {.root = str_copy("")}, control_file = {.root = str_copy("")};
    source_add_virtual(&labels, "backup_label", &run->origin.mode.label);
    source_add_virtual(&labels, "tablespace_map", &run->origin.mode.tablespace_map);
    source_add_virtual(&control_file, CONTROL_PATH, &control_bytes);
    outline_draft_expect(run->outline, &labels);
    outline_draft_expect(run->outline, &control_file);
    err *e = pack_source(job, &labels, NULL, LABEL_PART);
    if (!e)
        e = pack_source(job, &control_file, NULL, CONTROL_PART);
    source_free(&labels);
    source_free(&control_file);
    return e;
}

/* The server never archives the history files of timelines that began before archiving did, so we do. */
static err *archive_histories(backup_run *run, history *h)
{
    TRY(read_history(run, run->backup->finish_timeline, h));
    VEC_EACH (span, h)
        TRY(origin_archive_history(&run->origin, run->archive, span->timeline));
    return NULL;
}

static err *ask_for_summaries(backup_run *run)
{
    run->method =
        (method_choice){run->choice.method,
                        &run->origin.cluster,
                        run->parent.items[0].backup,
                        run->backup->start,
                        {run->archive, &run->origin.files, &run->history, run->origin.cluster.segment_size}};
    return method_ask_server(&run->method, run->origin.server);
}

/* A stream tells the size of a relation's files only at its end. The usual one is good enough for a hint. */
static void begin_outline(backup_run *run)
{
    uint32_t pages_per_file = run->origin.cluster.pages_per_file;
    run->outline = outline_draft_new(&(outline_job){
        run->archive, &run->unfinished.group, run->backup, &run->unfinished.index,
        run->backup->parent ? &run->parent : NULL, pages_per_file ? pages_per_file : GIB / HASHED_PAGE});
}

static err *await_wal(const backup_run *run)
{
    const backup_info *backup = run->backup;
    const origin *o = &run->origin;
    return wal_wait_for(&(wal_wait){run->archive, o->server, o->kind == ORIGIN_LOCAL ? o->files.root : NULL,
                                    backup->from_standby, &run->final_history, o->cluster.segment_size,
                                    run->request->wal_timeout, o->kind == ORIGIN_SQL ? &o->files : NULL,
                                    run->request->wal_limit,
                                    o->server ? NULL : replication_session(o->access.walsender)},
                        backup->start, backup->finish);
}

/* The server's host may be passing this archive by, and storing its WAL only in the others. */
static err *await_wal_in_any(const backup_run *run)
{
    const backup_sharing *sharing = &run->request->sharing;
    err *e = await_wal(run);
    if (sharing->others.count == 0 ||
        (!err_is(e, ERR_INVALID) && (!err_is(e, ERR_TRANSIENT) || run->request->wal_limit > 0)))
        return e;
    log_and_free(LOG_DEBUG, e);
    for (size_t i = 0; i < sharing->others.count; i++)
        log_and_free(LOG_WARNING, sharing->share_wal(run->archive, sharing->others.items[i]));
    return await_wal(run);
}

static err *store_everything(backup_run *run)
{
    backup_info *backup = run->backup;
    task_group *group = &run->unfinished.group;
    TRY(describe_cluster(run));
    pool_submit(archive_engine(run->archive)->downloads, group, store_names, run);
    if (backup->parent)
        TRY(ask_for_summaries(run));
    run->checker = page_checker_new(&run->origin.cluster, backup->start);
    begin_outline(run);
    packer_job job = {run->archive,
                      group,
                      backup,
                      &run->unfinished.index,
                      run->checker,
                      .part_size = run->request->part_size ? run->request->part_size : PART_BYTES,
                      .outline = run->outline,
                      .followers = run->followers};
    timer watch;
    timer_start(&watch, group, WATCH_SECONDS, watch_server, run);
    err *e = pack_data(run, &job);
    timer_stop(&watch);
    TRY(e);
    TRY(stop_and_pack_last_files(run, &job));
    TRY(manifest_put(run->archive, group, backup, &run->unfinished.index, &run->origin.files,
                     changes_of(run)));
    TRY(outline_draft_put(run->outline, NULL));

    TRY(archive_histories(run, &run->final_history));
    if (run->wal)
        return own_wal_finish(run->wal, backup->finish_timeline, backup->finish, backup->from_standby);
    TRY(run->followers ? group_wait(group) : NULL);
    followers_let_copy(run->followers);
    return await_wal_in_any(run);
}

static err *write_backup(void *argument)
{
    backup_run *run = argument;
    if (run->wal)
        own_wal_start(run->wal, run->backup->timeline, run->backup->start, &run->unfinished.group);
    err *e = store_everything(run);
    own_wal_close(run->wal);
    run->wal = NULL;
    TRY(e);
    TRY(group_wait(&run->unfinished.group));
    /* The backup is sound without the longer locks, so a failure is only passed on in the result. */
    run->result->lock_failure = chain_lock_extend(run->archive, run->backup, &run->parent,
                                                  &run->final_history, run->origin.cluster.segment_size);
    return cancel_check();
}

static err *take_backup(backup_run *run)
{
    TRY(prepare(run));
    TRY(claim_name(run));
    if (run->result->unchanged)
        return NULL;
    const control *cluster = &run->origin.cluster;
    run->followers =
        followers_begin(run->archive, &run->request->sharing, run->backup,
                        run->parent.count ? run->parent.items[0].backup : NULL, &run->final_history,
                        (cluster_identity){cluster->system_id, cluster->segment_size});
    err *e = unfinished_write(&run->unfinished, write_backup, run);
    run->result->followers = followers_end(run->followers, e ? NULL : &run->unfinished.index);
    TRY(run->parent.count ? reading_blame(&run->earlier, run->parent.items[0].backup, e) : e);
    /* WAL-G's `delete` goes by each backup's own mark. */
    for (size_t i = 0; i < run->parent.count && run->request->permanent; i++)
        TRY(backup_set_permanent(run->archive, run->parent.items[i].backup->name, true));
    return NULL;
}

static err *name_server(const backup_run *run, err *e)
{
    const char *directory = origin_request_directory(&run->request->origin);
    bool is_remote = !directory || run->origin.access.sql || run->origin.access.walsender;
    return is_remote ? err_wrap(e, "back up the server") : err_wrap(e, "back up \"%s\"", directory);
}

err *backup_push(archive *a, const backup_request *request, backup_result *out)
{
    *out = (backup_result){.method = BACKUP_FULL};
    backup_run run = {.archive = a, .request = request, .result = out, .backup = &out->backup};
    run.unfinished = (unfinished_backup){a, run.backup, &run.parent, .resumes = true};
    err *e = choice_from_wishes(a, &request->wishes, &run.choice);
    if (!e)
        e = name_server(&run, take_backup(&run));
    own_wal_close(run.wal);
    /* Disconnecting ends a backup that is still running on the server. */
    origin_free(&run.origin);
    unfinished_end(&run.unfinished);
    outline_draft_free(run.outline);
    page_checker_free(run.checker);
    changes_free(&run.changes);
    method_free(&run.method);
    chain_free(&run.parent);
    history_free(&run.history);
    history_free(&run.final_history);
    catalog_free(&run.earlier);
    strings_free(&run.interrupted);
    choice_free(&run.choice);
    return e;
}

void backup_result_free(backup_result *result)
{
    backup_info_free(&result->backup);
    free(result->reason);
    err_free(result->lock_failure);
}
