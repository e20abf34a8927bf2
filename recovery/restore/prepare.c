/* All that a restore checks before it writes anything, so that a mistake costs seconds and not a download. */
#include "backup/catalog/windows.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"
#include "recovery/branch/create.h"
#include "recovery/branch/recipe.h"
#include "recovery/configure/fill_config.h"
#include "recovery/restore/run.h"

err *restore_find_last_commit(void *argument)
{
    restore_run *run = argument;
    wal_path path = lineage_path(&run->planned.model, run->planned.plan.timeline);
    err *e = replay_ending(&path, run->planned.plan.end, &run->result->ending);
    log_and_free(err_is(e, ERR_CANCELLED) ? LOG_DEBUG : LOG_WARNING, err_wrap(e, "find the last commit"));
    return NULL;
}

static err *preview_configuration(void *argument)
{
    restore_run *run = argument;
    double started = clock_elapsed();
    if (new_server_starts_unfinished(run->server)) {
        TRY(files_load_outline(&run->files));
        run->preview.outline = &run->files.outline;
    }
    err *e = restore_preview_backup(&run->preview, &run->files.chain);
    log_debug("checking the configuration took %.3f s", clock_elapsed() - started);
    return e;
}

static err *check_branch(void *argument)
{
    const restore_run *run = argument;
    return branch_check_restore(run->server, run->setup.archive, run->planned.source, &run->planned.plan,
                                run->setup.data_directory);
}

/*
 * Where the configuration cannot be read yet, one clash is certain all the same: with the port of the source,
 * if that runs here. A throwaway server has a private socket.
 */
static err *check_port_of_source(const restore_run *run)
{
    const char *original = run->planned.plan.backup->data_directory;
    if (!run->fit.sees_only_some || run->server->start != START_NOW ||
        conf_settings_find(&run->fit.wanted.settings, "port") || !original || !run->setup.beside_source ||
        !server_is_running(original))
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT, "the server in \"%s\", whose port it would take, is running", original),
        "give it another than %s with --listen-port, or stop that server", postmaster_of(original).port.text);
}

/* The few round trips that read the configuration overlap those that the plan has left. */
static err *check_host(restore_run *run)
{
    const backup_info *backup = run->planned.plan.backup;
    TRY(recovery_setup_begin_check(&run->setup,
                                   (host_request){.major_version = backup->server_version / 10000,
                                                  .programs = run->programs,
                                                  .old_directory = backup->data_directory,
                                                  .skipped = &run->files.skipped}));
    TRY(restore_preview_begin(&run->setup, &run->preview));
    TRY(RUN_TOGETHER(run, preview_configuration, check_branch,
                     run->planned.request->dry_run ? restore_find_last_commit : NULL));
    bool must_start = run->server->gate || (run->server->recipe && run->server->recipe->resets);
    TRY(host_findings_refuse_plan(&run->fit.findings, run->server->start == START_NOW && !must_start));
    return check_port_of_source(run);
}

static void note_what_is_missing(restore_run *run)
{
    const strings *slots = &run->files.index->replication_slots;
    AUTO_FREE char *slot_names = strings_join(slots, ", ");
    if (slots->count > 0)
        strings_add(
            &run->result->missing,
            str_format("replication slots (%s): their standbys, receivers and subscribers need new ones",
                       slot_names));
    AUTO_STRINGS strings skipped = {0};
    VEC_EACH (database, &run->files.skipped)
        strings_add(&skipped, str_copy((*database)->text));
    AUTO_FREE char *database_names = strings_join(&skipped, ", ");
    bool dropped = new_server_is_started_by_us(run->server) && !new_server_pauses(run->server);
    if (skipped.count > 0)
        strings_add(&run->result->missing,
                    str_format("the other databases (%s)%s", database_names,
                               dropped ? "" : ": drop them once the server is promoted"));
}

static void report_plan(restore_run *run)
{
    const recovery_plan *plan = &run->planned.plan;
    restore_result *result = run->result;
    uint32_t size = run->planned.model.tree.segment_size;
    result->directory = str_copy(run->setup.data_directory);
    result->backup = backup_info_copy(plan->backup);
    result->followed = result->timeline = plan->timeline->id;
    result->end = plan->end;
    result->data = run->server->data;
    result->segment_count = divide_up(plan->end - segment_start(plan->backup->start, size), size);
    if (!new_server_is_copy(run->server)) {
        result->branch = str_copy(archive_branch_name(run->setup.archive));
        result->writes_to = str_copy(archive_location(run->setup.archive));
    }
    note_what_is_missing(run);
}

static err *check_data_arrival(const restore_run *run)
{
    AUTO_FREE char *library = NULL;
    if (!new_server_starts_unfinished(run->server))
        return NULL;
    err *e = lay_out_check(&run->files.chain);
    e = e ? e : fill_config_find_library(&library);
    if (!e || !run->server->may_download_first)
        return e;
    log_warning("downloading the whole backup first: %s", err_message(e));
    err_free(e);
    run->server->data = DATA_FIRST;
    return NULL;
}

err *restore_prepare(restore_run *run)
{
    const new_server *server = run->server;
    TRY(planning_run(&run->planned));
    const backup_info *backup = run->planned.plan.backup;
    destination_request where = server->place;
    where.replays_wal = true;
    where.keeps_inside = new_server_is_offshoot(server);
    where.primary = server->upstream.primary;
    TRY(files_plan(&run->planned.model.backups, backup, &where, &server->only_databases, &run->files));
    TRY(check_data_arrival(run));
    TRY(files_check_space(&where, server->data == DATA_THIN, &run->files));
    if (new_server_is_started_by_us(server))
        TRY(server_find_programs(backup->server_version / 10000, server->programs, &run->programs));
    archive *source = run->planned.source;
    AUTO_FREE char *host = process_host_name();
    run->setup = (recovery_setup){
        .server = server,
        .plan = &run->planned.plan,
        .data_directory = run->files.destination.root,
        .archive =
            server->new_branch ? archive_open_branch(archive_main(source), server->new_branch) : source,
        .hooks = HOOKS_BOTH,
        .beside_source = text_equal(backup->host, host),
        .keeps_timeline = planning_holds_timeline(&run->planned),
        .fit = &run->fit};
    TRY(check_host(run));
    TRY(planning_check_upstream(&run->planned, &run->setup.limits));
    report_plan(run);
    return NULL;
}
