#include "backup/push/push.h"

#include "backup/catalog/catalog.h"
#include "backup/catalog/lease.h"
#include "backup/format/layout.h"
#include "backup/push/manifest.h"
#include "backup/push/names.h"
#include "backup/push/packer.h"
#include "backup/push/saved_config.h"
#include "backup/push/wal_wait.h"
#include "backup/source/local.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"
#include "base/timer.h"
#include "postgres/backup_mode.h"
#include "postgres/local_server.h"
#include "wal/objects.h"
#include "wal/push.h"
#include "wal/role.h"

#define WATCH_SECONDS 1.0
#define NEW_START_POLL_SECONDS 2.0
#define CLEAN_UP_SECONDS 10

typedef struct {
    archive *archive;
    const backup_request *request;
    backup_result *result;
    backup_info *backup; /* the result's */
    session *server;
    control cluster;
    backup_mode mode;
    lease *lease;
    bool may_be_complete; /* its folder must then stay, whatever happens */
    source files;
    backup_index index;
    page_checker *checker;

    task_group group;
    timer watch, renewal;
} backup_run;

static err *require_archiving(backup_run *run)
{
    AUTO_FREE char *mode = NULL;
    TRY(session_required_setting(run->server, "archive_mode", &mode));
    if (run->backup->from_standby || !text_equal(mode, "off"))
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "archive_mode is off, and a backup cannot be restored without its WAL"),
        "run `wal-c init`, then restart the server");
}

static err *prepare(backup_run *run)
{
    const char *directory = run->request->data_directory;
    const char *location = store_location(run->archive->store);
    TRY(err_hint(control_read(directory, &run->cluster, NULL),
                 "name the server's data directory, and run as a user who can read it"));
    run->files.driver = &local_driver;
    run->files.withheld = run->request->settings_path;
    run->files.root = realpath(directory, NULL);
    if (!run->files.root)
        return err_errno("resolve \"%s\"", directory);
    if (*location == '/' && path_is_within(location, run->files.root))
        return err_new(ERR_INVALID, "the archive \"%s\" lies inside the data directory", location);
    TRY(role_check_writer(run->archive, run->files.root));
    TRY(local_server_connect(run->files.root, &run->cluster, &run->request->connection, &run->server));
    TRY(session_in_recovery(run->server, &run->backup->from_standby));
    TRY(require_archiving(run));
    TRY(saved_config_add(run->server, &run->files));
    return archive_claim(run->archive, (cluster_identity){run->cluster.system_id, run->cluster.segment_size});
}

/* Leaves `*existing` without a name if no complete backup has the one that this start point gives. */
static err *start_under_lease(backup_run *run, backup_info *existing)
{
    backup_info *backup = run->backup;
    TRY(backup_mode_start(run->server, run->files.root, !run->request->spread_checkpoint, &run->mode));
    backup->start = run->mode.start;
    backup->timeline = run->mode.timeline;
    backup->start_time = run->mode.start_time;
    str_replace(&backup->name,
                str_format(BACKUP_NAME_PREFIX "%s",
                           segment_name(backup->timeline, backup->start, run->cluster.segment_size).text));
    run->may_be_complete = true;
    TRY(lease_acquire(run->archive, backup->name, NULL, &run->lease));
    err *e = catalog_get(run->archive, backup->name, existing);
    if (!err_is(e, ERR_NOT_FOUND))
        return e;
    err_free(e);
    backup_info_free(existing);
    run->may_be_complete = false;
    return manifest_clear_folder(run->archive, backup->name);
}

/* A standby starts its backups at the last checkpoint it has replayed, and cannot cause a new one. */
static err *give_way_to(backup_run *run, backup_info *existing)
{
    TRY(backup_mode_stop(run->server, &run->mode));
    TRY(lease_release(run->lease));
    lease_free(run->lease);
    run->lease = NULL;
    uint32_t size = run->cluster.segment_size;
    AUTO_FREE char *replayed = NULL;
    lsn position = LSN_NEVER;
    TRY(session_value(run->server, "SELECT pg_last_wal_replay_lsn()", NULL, &replayed));
    if (run->backup->from_standby && replayed)
        TRY(parse_lsn(replayed, &position));
    run->result->unchanged = position <= round_up(existing->finish, size);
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
        backup_info existing = {0};
        err *e = start_under_lease(run, &existing);
        bool taken = existing.name != NULL;
        if (!e && taken)
            e = give_way_to(run, &existing);
        backup_info_free(&existing);
        if (e || !taken || run->result->unchanged)
            return e;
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
    backup->system_id = run->cluster.system_id;
    backup->server_version = session_version(run->server);
    backup->host = process_host_name();
    backup->data_directory = str_copy(run->files.root);
    backup->permanent = run->request->permanent;
    run->index.seed = random64();
    run->index.tablespace_folder =
        str_format("PG_%d_%u", backup->server_version / 10000, run->cluster.catalog_version);
    TRY(list_items(run->server, "SELECT oid, datname FROM pg_database ORDER BY 1", &run->index.databases));
    AUTO_ROWS PGresult *slots = NULL;
    TRY(session_query(run->server,
                      "SELECT slot_name FROM pg_replication_slots WHERE NOT temporary ORDER BY 1", NULL,
                      &slots));
    for (int i = 0; i < PQntuples(slots); i++)
        strings_add(&run->index.replication_slots, str_copy(PQgetvalue(slots, i, 0)));
    return NULL;
}

static err *watch_server(void *argument)
{
    backup_run *run = argument;
    return backup_mode_check(run->server, &run->mode);
}

static err *renew_lease(void *argument)
{
    return lease_renew(((backup_run *)argument)->lease);
}

static err *store_names(void *argument)
{
    const backup_run *run = argument;
    return names_store(run->archive, run->backup->name, run->server, &run->index.databases);
}

static err *pack_data(backup_run *run, packer_job *job)
{
    TRY(local_scan(&run->files, run->index.tablespace_folder));
    run->index.tablespaces = run->files.tablespaces;
    run->files.tablespaces = (index_items){0};
    log_info("backing up %s in %zu files as %s", format_size(run->files.size).text, run->files.entries.count,
             run->backup->name);
    job->progress = progress_start("backing up", run->files.size);
    err *e = pack_source(job, &run->files, NULL);
    progress_end(job->progress);
    job->progress = NULL;
    VEC_EACH (entry, &run->files.entries)
        run->result->file_count += !entry->vanished && !entry->is_directory;
    return e;
}

/* A standby's pg_control says when its backup is consistent, so it is read after the data and before the
 * stop. */
static err *stop_and_pack_last_files(backup_run *run, const packer_job *job)
{
    AUTO_BUF buf control_bytes = {0};
    TRY(control_read(run->files.root, &run->cluster, &control_bytes));
    TRY(backup_mode_stop(run->server, &run->mode));
    backup_info *backup = run->backup;
    backup->finish = run->mode.finish;
    backup->finish_timeline = run->mode.finish_timeline;
    backup->finish_time = run->mode.finish_time;
    backup->damaged_pages = page_checker_report(run->checker, backup->finish);

    source labels = {.root = str_copy("")}, control_file = {.root = str_copy("")};
    source_add_virtual(&labels, "backup_label", &run->mode.label);
    source_add_virtual(&labels, "tablespace_map", &run->mode.tablespace_map);
    source_add_virtual(&control_file, CONTROL_PATH, &control_bytes);
    err *e = pack_source(job, &labels, LABEL_PART);
    if (!e)
        e = pack_source(job, &control_file, CONTROL_PART);
    source_free(&labels);
    source_free(&control_file);
    return e;
}

/* Timelines that began before archiving did have history files that the server will never offer. */
static err *secure_history(backup_run *run, history *h)
{
    AUTO_FREE char *folder = path_join(run->files.root, "pg_wal");
    AUTO_FREE char *own = path_join(folder, history_name(run->backup->finish_timeline).text);
    AUTO_BUF buf text = {0};
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(own, &text)));
    TRY(history_parse(run->backup->finish_timeline, &text, h));
    VEC_EACH (span, h) {
        AUTO_FREE char *path = path_join(folder, history_name(span->timeline).text);
        if (file_exists(path))
            TRY(wal_push(run->archive, path, PUSH_OFFERED, NULL));
    }
    return NULL;
}

static err *store_everything(backup_run *run)
{
    backup_info *backup = run->backup;
    TRY(describe_cluster(run));
    /* A backup downloads nothing, so those threads are free. */
    pool_submit(run->archive->engine->downloads, &run->group, store_names, run);
    run->checker = page_checker_new(&run->cluster, backup->start);
    packer_job job = {run->archive, &run->group, backup->name, &run->index, run->checker, NULL};
    timer_start(&run->watch, &run->group, WATCH_SECONDS, watch_server, run);
    err *e = pack_data(run, &job);
    timer_stop(&run->watch);
    TRY(e);
    TRY(stop_and_pack_last_files(run, &job));
    TRY(manifest_put(run->archive, &run->group, backup, &run->index, &run->files));

    AUTO_HISTORY history h = {0};
    TRY(secure_history(run, &h));
    return wal_wait_for(&(wal_wait){run->archive, run->server, run->files.root, backup->from_standby, &h,
                                    run->cluster.segment_size, run->request->wal_timeout},
                        backup->start, backup->finish);
}

static err *check_before_sentinel(void *context, size_t check, void *unused)
{
    (void)unused;
    backup_run *run = context;
    return check == 0 ? lease_check(run->lease)
                      : manifest_check_parts(run->archive, run->backup->name, &run->index);
}

static err *complete(backup_run *run)
{
    TRY(run_for_each(2, NULL, 2, check_before_sentinel, run));
    AUTO_FREE char *key = sentinel_key(run->backup->name);
    AUTO_BUF buf sentinel = {0};
    sentinel_encode(run->backup, &run->index.tablespaces, &sentinel);
    double checked_at = clock_elapsed();
    run->may_be_complete = true;
    TRY(store_create_bytes(run->archive->store, key, sentinel.data, sentinel.length));
    /* After a long pause, another job may have cleared the folder before the sentinel arrived. */
    err *e = clock_elapsed() - checked_at > LEASE_RENEWAL_SECONDS ? lease_check(run->lease) : NULL;
    return err_is(e, ERR_CONFLICT) ? err_first(e, store_remove_one(run->archive->store, key)) : e;
}

static err *take_backup(backup_run *run)
{
    TRY(prepare(run));
    TRY(claim_name(run));
    if (run->result->unchanged)
        return NULL;
    group_begin(&run->group);
    timer_start(&run->renewal, &run->group, LEASE_RENEWAL_SECONDS, renew_lease, run);
    err *e = store_everything(run);
    if (!e)
        e = group_wait(&run->group);
    group_fail(&run->group, e);
    timer_stop(&run->renewal);
    TRY(group_end(&run->group, NULL));
    return complete(run);
}

static err *clean_up(void *argument)
{
    backup_run *run = argument;
    if (!run->may_be_complete) {
        TRY(lease_check(run->lease));
        TRY(manifest_clear_folder(run->archive, run->backup->name));
    }
    return lease_release(run->lease);
}

err *backup_push(archive *a, const backup_request *request, backup_result *out)
{
    *out = (backup_result){0};
    backup_run run = {.archive = a, .request = request, .result = out, .backup = &out->backup};
    err *e = take_backup(&run);
    /* Disconnecting ends a backup that is still running on the server. */
    session_close(run.server);
    if (run.lease)
        log_and_free(LOG_WARNING, err_wrap(run_shielded(CLEAN_UP_SECONDS, clean_up, &run), "clean up"));
    lease_free(run.lease);
    backup_mode_free(&run.mode);
    page_checker_free(run.checker);
    backup_index_free(&run.index);
    source_free(&run.files);
    return err_wrap(e, "back up \"%s\"", request->data_directory);
}
