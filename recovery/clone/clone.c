/*
 * Takes a base backup of a live server straight into a directory.
 *
 * The WAL is streamed beside the files from the backup's start, so the source need not keep it. The files
 * come over many SQL connections, or over one BASE_BACKUP stream if the role may not read files. As in a
 * restore, pg_control is put in place last, so an unfinished clone cannot start and the same command resumes
 * it. The permanent slot is made only after that.
 */
#include "recovery/clone/clone.h"

#include <unistd.h>

#include "backup/format/layout.h"
#include "backup/push/saved_config.h"
#include "backup/unpack/disposable_mark.h"
#include "backup/unpack/handover.h"
#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/timer.h"
#include "recovery/clone/copy.h"
#include "recovery/clone/setup.h"
#include "recovery/clone/slot.h"
#include "recovery/clone/stream_copy.h"
#include "recovery/clone/wal_files.h"
#include "recovery/instant/state.h"

#define MOST_CONNECTIONS 64
#define WATCH_SECONDS 1.0

typedef struct {
    const clone_request *request;
    const new_server *server;
    clone_result *result;
    remote_access access;
    clone_setup setup;
    clone_slot slot;
    backup_mode mode;
    backup_info backup; /* only what the destination and the setup need */
    char *tablespace_folder;
    buf control_bytes;
    destination destination;
    bool opened, committed;

    task_group group;
    wal_stream *wal;
    wal_files segments;

    /* Over SQL. */
    connection_pool *connections;
    source files;
    page_checker *checker;
    /* Otherwise. */
    stream_source stream;
} clone_run;

static err *check_request(const clone_request *request)
{
    const new_server *server = request->server;
    if (server->upstream.slot && !new_server_is_standby(server))
        return err_hint(err_new(ERR_INVALID, "--slot does not go with --promote"),
                        "an independent copy never streams, so its slot would hold WAL for ever");
    if (request->archive && archive_lies_in(request->archive, server->place.directory))
        return err_new(ERR_INVALID, "the archive \"%s\" lies inside the directory to clone into",
                       archive_location(archive_main(request->archive)));
    if (new_server_is_started_by_us(server) && geteuid() == 0)
        return err_hint(
            err_new(ERR_INVALID, "PostgreSQL does not run as root"),
            "run this as the server's user, which is usually postgres: sudo -u postgres wal-c ...");
    return server->upstream.slot ? replication_check_slot_name(server->upstream.slot) : NULL;
}

/* Refuses an occupied directory before it costs the source a checkpoint. Tablespaces are checked later. */
static err *check_root(const clone_run *run)
{
    destination_request root_only = run->server->place;
    root_only.tablespace_mappings = (strings){0};
    root_only.wal_directory = NULL;
    destination d;
    err *e = destination_plan(&root_only, &run->backup, &(backup_index){0}, &d);
    if (!e && run->access.obstacle && d.reused && !dir_has(d.root, RESTORING_FILE))
        e = err_hint(err_new(ERR_DENIED, "--delta compares files on the server, but %s",
                             err_message(run->access.obstacle)),
                     "%s", err_advice(run->access.obstacle));
    destination_free(&d);
    return e;
}

static err *prepare(clone_run *run)
{
    const clone_request *request = run->request;
    server_identity server;
    TRY(check_request(request));
    TRY(remote_access_open(&request->source, true, &run->access));
    replication *walsender = run->access.walsender;
    TRY(replication_identify(walsender, &server));
    run->backup.system_id = server.system_id;
    run->backup.server_version = session_version(run->access.first);
    TRY(check_root(run));
    TRY(clone_setup_prepare(request, walsender, run->access.first, run->result, &run->setup));
    if (run->server->upstream.slot)
        TRY(clone_slot_reserve(walsender, run->server->upstream.slot, &run->slot));
    return wal_stream_open(replication_session(walsender), NULL, &run->wal);
}

static err *check_space(const clone_run *run, uint64_t needed)
{
    uint64_t room = 0;
    if (run->server->place.ignore_space || run->destination.reused ||
        !destination_free_space(&run->destination, &room) || room >= needed)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "the source has %s, and only %s are free", format_size(needed).text,
                            format_size(room).text),
                    "make room, or spread it with -T and --wal-dir; on a file system that compresses, "
                    "--ignore-space goes ahead");
}

static err *mark_if_disposable(const clone_run *run)
{
    return disposable_mark(run->destination.root, new_server_may_be_discarded(run->server));
}

/* Places the listed entries, removes all else that the directory held, and starts the stream of WAL. */
static err *open_destination(clone_run *run, const index_items *tablespaces, uint64_t size)
{
    destination *d = &run->destination;
    backup_index layout = {.tablespace_folder = run->tablespace_folder, .tablespaces = *tablespaces};
    destination_request where = run->server->place;
    where.keeps_inside = new_server_is_copy(run->server);
    where.primary = new_server_is_standby(run->server) ? run->setup.conninfo : NULL;
    TRY(destination_plan(&where, &run->backup, &layout, d));
    TRY(check_space(run, size));
    d->abandon_fill = fill_abandon;
    TRY(destination_open(d));
    run->opened = true;
    TRY(mark_if_disposable(run));
    log_info("cloning %s into \"%s\"%s", format_size(size).text, d->root,
             d->reused && run->connections ? ", keeping the pages that are right" : "");
    VEC_EACH (entry, &run->files.entries) {
        AUTO_FREE char *path = NULL;
        TRY(destination_place(
            d, &(index_entry){entry->path, entry->is_directory ? ENTRY_DIRECTORY : ENTRY_WHOLE, entry->mode},
            &path));
    }
    TRY(destination_prune(d));
    wal_consumer files =
        wal_files_begin(&run->segments, d->root, wal_stream_identity(run->wal)->segment_size);
    wal_stream_start(run->wal, run->mode.timeline, run->mode.start, files, &run->group);
    return NULL;
}

static err *watch_source(void *argument)
{
    clone_run *run = argument;
    return backup_mode_check(run->access.sql, &run->mode);
}

static err *list_and_copy(clone_run *run)
{
    TRY(remote_scan(&run->files, run->tablespace_folder));
    TRY(open_destination(run, &run->files.tablespaces, run->files.size));
    copy_job job = {.files = &run->files,
                    .connections = run->connections,
                    .root = run->destination.root,
                    .reuses = run->destination.reused,
                    .checker = run->checker,
                    .rate = THROTTLE(run->request->max_rate)};
    return copy_files(&job, run->request->connections > 0, &run->result->totals);
}

static err *open_connections(clone_run *run)
{
    const clone_request *request = run->request;
    unsigned wanted = request->connections ? request->connections : MOST_CONNECTIONS;
    unsigned affordable = (unsigned)MIN(wanted, engine_sized(request->engine).memory / MEMORY_PER_CONNECTION);
    if (affordable < request->connections)
        log_warning("--memory is enough for only %u connections", affordable);
    TRY(connection_pool_new(run->access.sql, affordable, request->connections > 0, &run->connections));
    TRY(remote_source_init(&run->files, run->access.sql, run->connections));
    run->backup.data_directory = str_copy(run->files.root);
    return saved_config_add_remote(run->access.sql, &run->files);
}

static err *copy_over_sql(clone_run *run)
{
    session *server = run->access.sql;
    control cluster;
    timer watch;
    TRY(open_connections(run));
    TRY(clone_setup_check(&run->setup, &run->access, &run->files));
    TRY(backup_mode_start(server, NULL, !run->request->spread_checkpoint, &run->mode));
    TRY(backup_mode_read_control(server, &run->mode, &cluster, NULL));
    run->tablespace_folder = str_format("PG_%d_%u", session_version(server) / 10000, cluster.catalog_version);
    run->checker = page_checker_new(&cluster, run->mode.start);
    timer_start(&watch, &run->group, WATCH_SECONDS, watch_source, run);
    err *e = list_and_copy(run);
    timer_stop(&watch);
    TRY(e);
    /* A standby's pg_control says when its backup is consistent, so read it between the data and the stop. */
    TRY(backup_mode_check(server, &run->mode));
    TRY(backup_mode_read_control(server, &run->mode, &cluster, &run->control_bytes));
    TRY(backup_mode_stop(server, &run->mode));
    run->result->damaged_pages = page_checker_report(run->checker, run->mode.finish);
    return NULL;
}

static err *copy_one_stream(clone_run *run)
{
    TRY(clone_setup_check(&run->setup, &run->access, NULL));
    remote_access_advise(&run->access);
    run->result->one_stream = true;
    TRY(stream_source_start(run->access.walsender, !run->request->spread_checkpoint, &run->mode,
                            &run->stream));
    run->tablespace_folder = str_copy(run->stream.tablespace_folder);
    VEC_EACH (directory, &run->stream.outline)
        source_add_virtual(&run->files, *directory, NULL);
    TRY(open_destination(run, &run->stream.tablespaces, run->stream.backup.size));
    TRY(stream_copy_files(&run->stream, &run->destination, run->request->max_rate, &run->result->totals));
    buf_append(&run->control_bytes, run->stream.control.data, run->stream.control.length);
    run->result->damaged_pages = run->stream.backup.damaged_pages;
    return NULL;
}

static err *copy_everything(clone_run *run)
{
    TRY(run->access.obstacle ? copy_one_stream(run) : copy_over_sql(run));
    TRY(wal_stream_finish(run->wal, run->mode.finish_timeline, run->mode.finish));
    return new_server_is_standby(run->server) ? wal_stream_rest(run->wal) : NULL;
}

static err *write_file(const clone_run *run, const char *name, const buf *content)
{
    AUTO_FREE char *path = path_join(run->destination.root, name);
    return file_replace(path, content->data, content->length);
}

static err *complete(clone_run *run)
{
    destination *d = &run->destination;
    run->result->directory = str_copy(d->root);
    run->result->start = run->backup.start = run->mode.start;
    run->result->finish = run->backup.finish = run->mode.finish;
    run->result->timeline = run->mode.finish_timeline;
    TRY(wal_files_end(&run->segments));
    TRY(write_file(run, "backup_label", &run->mode.label));
    TRY(write_file(run, RESTORING_FILE, &run->control_bytes));
    TRY(destination_settle(d));
    TRY(clone_setup_write(&run->setup, d, &run->backup, run->tablespace_folder));
    TRY(wal_files_guard_tablespaces(&run->segments));
    TRY(mark_if_disposable(run));
    TRY(cancel_check());
    TRY(destination_commit(d));
    run->committed = true;
    if (!run->server->upstream.slot)
        return NULL;
    return err_hint(
        clone_slot_keep(&run->slot, segment_start(run->mode.finish - 1, run->segments.segment_size)),
        "the files are complete, but lack their slot; the same command with --delta tries again");
}

/* The temporary slot holds the WAL until a standby that we start is up. */
static err *run_clone(clone_run *run)
{
    instant began = clock_now();
    TRY(prepare(run));
    group_begin(&run->group);
    TRY(group_end(&run->group, copy_everything(run)));
    TRY(complete(run));
    handover_to_server_user(run->destination.root, began);
    if (new_server_is_copy(run->server)) {
        wal_stream_close(run->wal);
        run->wal = NULL;
    }
    return new_server_is_started_by_us(run->server) ? clone_setup_start(&run->setup) : NULL;
}

static void run_free(clone_run *run)
{
    wal_stream_close(run->wal);
    wal_files_free(&run->segments);
    stream_source_free(&run->stream);
    page_checker_free(run->checker);
    source_free(&run->files);
    connection_pool_free(run->connections);
    remote_access_free(&run->access);
    destination_free(&run->destination);
    buf_free(&run->control_bytes);
    free(run->tablespace_folder);
    backup_info_free(&run->backup);
    backup_mode_free(&run->mode);
    clone_setup_free(&run->setup);
}

err *clone_server(const clone_request *request, clone_result *out)
{
    *out = (clone_result){0};
    clone_run run = {.request = request, .server = request->server, .result = out};
    err *e = run_clone(&run);
    if (e)
        clone_slot_undo(&run.slot);
    if (run.opened && !run.committed) {
        wal_files_discard(&run.segments);
        log_info("\"%s\" cannot start as it is; the same command again resumes the clone",
                 run.destination.root);
    }
    run_free(&run);
    return err_wrap(e, "clone into \"%s\"", request->server->place.directory);
}

void clone_result_free(clone_result *result)
{
    free(result->directory);
    strings_free(&result->missing);
    host_findings_free(&result->findings);
}
