/*
 * A reset is a new branch under the old name. It has a new time of creation, so a server of the old one that
 * turns up later is refused, and cannot mix its WAL with the new server's.
 *
 * The archive says where the old server is, but whoever may write to the branch can put any path there. So a
 * directory is removed only if it says itself that it is this branch's.
 */
#include "recovery/branch_server/reset.h"

#include "backup/format/layout.h"
#include "base/file.h"
#include "base/log.h"
#include "postgres/control.h"
#include "postgres/ownership.h"
#include "postgres/server.h"
#include "recovery/branch/create.h"
#include "recovery/branch/delete.h"
#include "recovery/branch_server/removal.h"
#include "recovery/plan/planning.h"
#include "wal/objects/role.h"

static err *choose_directory(const branch_writer *writer, destination_request *place)
{
    if (!place->directory && writer->is_here)
        place->directory = writer->place.data_directory;
    if (place->directory)
        return NULL;
    AUTO_FREE char *where = server_place_describe(&writer->place);
    return err_hint(writer->place.host ? err_new(ERR_INVALID, "its server is on %s", where)
                                       : err_new(ERR_INVALID, "no server has been completed for it"),
                    "%sname a directory on this host after the branch's name",
                    writer->place.host ? "reset it there, or " : "");
}

err *branch_reset_begin(archive *main, branch_reset *reset, branch_recipe *recipe, restore_request *request)
{
    new_server *server = &request->server;
    bool names_port = server->changes.listen_port != NULL;
    TRY(branch_check_name(server->new_branch));
    reset->branch = archive_open_branch(main, server->new_branch);
    TRY(archive_load_branch(reset->branch));
    const branch_record *record = archive_branch(reset->branch);
    TRY(branch_writer_find(main, record, &reset->writer));
    TRY(choose_directory(&reset->writer, &server->place));
    TRY(branch_recipe_load(reset->branch, recipe, server));
    if (record->has_script && !recipe->script_name)
        return err_hint(err_new(ERR_INVALID, "its --after-start script is not in this archive"),
                        "name the script again with --after-start");
    if (recipe->ttl == 0 && record->expires > record->created)
        recipe->ttl = (double)(record->expires - record->created) / MICROS_PER_SECOND;
    /* Its clients know the port that was picked for it. */
    bool port_is_open = !recipe->loaded || config_changes_pick_port(&server->changes);
    reset->port = label_of("%u", reset->writer.port);
    if (!names_port && port_is_open && reset->writer.is_here && reset->writer.port)
        server->changes.listen_port = reset->port.text;
    recipe->resets = true;
    return NULL;
}

/* The fork is where a record ends, so the record that holds the byte before it is the last to replay. */
static recovery_goal goal_of_fork(const branch_record *record)
{
    return (recovery_goal){.target = {TARGET_LSN, .position = branch_fork(record) - 1},
                           .timeline = history_timeline(&record->inherited),
                           .backup = record->backup};
}

static err *prove_plan(const branch_reset *reset, const restore_request *request, lsn *fork)
{
    planning planned = {archive_parent(reset->branch), request};
    AUTO_FREE char *programs = NULL;
    err *e = planning_run(&planned);
    if (!e)
        e = branch_check_open(&request->server, planned.source, &planned.plan);
    if (!e)
        e = server_find_programs(planned.plan.backup->server_version / 10000, request->server.programs,
                                 &programs);
    *fork = planned.plan.end;
    planning_free(&planned);
    return e;
}

static bool is_own(const branch_reset *reset, const char *directory)
{
    return branch_owns_directory(archive_main(reset->branch), archive_branch(reset->branch), directory);
}

/* It is what an interrupted reset leaves: no server yet, or no server any more. */
static bool is_leftover(const char *directory)
{
    return dir_has(directory, DISPOSABLE_FILE) && !dir_has(directory, CONTROL_PATH);
}

static err *require_usable(const branch_reset *reset, const char *directory)
{
    AUTO_STRINGS strings names = {0};
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(directory, &names)));
    if (names.count == (size_t)strings_contain(&names, "lost+found") || is_leftover(directory))
        return NULL;
    if (is_own(reset, directory))
        return branch_server_check_removable(directory);
    return err_hint(
        err_new(ERR_CONFLICT, "\"%s\" holds something other than this branch's server", directory),
        "name an empty or new directory after the branch's name");
}

static err *refuse_other_users(const branch_reset *reset, const char *directory)
{
    AUTO_BRANCH_RECORDS branch_records all = {0};
    AUTO_LISTING store_listing objects = {0};
    TRY(branch_records_list(archive_store(archive_main(reset->branch)), &all));
    TRY(branch_refuse_children(&all, archive_branch_name(reset->branch)));
    if (reset->force)
        return NULL;
    if (!reset->writer.is_own && !is_own(reset, directory) && reset->writer.state != WRITER_UNFINISHED) {
        TRY(store_list(archive_store(reset->branch), &(store_query){.prefix = ""}, &objects));
        TRY(branch_refuse_if_written(reset->branch, &objects));
    }
    server_place replaced =
        server_place_here(reset->writer.is_own ? reset->writer.place.data_directory : directory);
    err *e = branch_refuse_holds(reset->branch, &all, &replaced);
    server_place_free(&replaced);
    return e;
}

err *branch_reset_check(const branch_reset *reset, restore_request *request, lsn *fork)
{
    const branch_record *record = archive_branch(reset->branch);
    const char *directory = request->server.place.directory;
    request->goal = reset->to_newest ? (recovery_goal){0} : goal_of_fork(record);
    TRY(prove_plan(reset, request, fork));
    if (!reset->to_newest && *fork != branch_fork(record))
        return err_new(ERR_CORRUPT, "the parent's WAL has no record that ends at the fork, %s",
                       format_lsn(branch_fork(record)).text);
    TRY(require_usable(reset, directory));
    return refuse_other_users(reset, directory);
}

static err *remove_old_server(const branch_reset *reset, const char *directory)
{
    AUTO_BRANCH_RECORDS branch_records all = {0};
    if (reset->writer.is_own)
        TRY(branch_server_remove(reset->writer.place.data_directory));
    if (is_own(reset, directory) || is_leftover(directory))
        TRY(branch_server_remove(directory));
    TRY(branch_records_list(archive_store(archive_main(reset->branch)), &all));
    return branch_give_up_holds(reset->branch, &all);
}

err *branch_reset_run(const branch_reset *reset, const restore_request *request, plan_announcer announce,
                      restore_result *out)
{
    *out = (restore_result){0};
    TRY(remove_old_server(reset, request->server.place.directory));
    return branch_server_make(archive_parent(reset->branch), request, announce, out);
}

void branch_reset_free(branch_reset *reset)
{
    branch_writer_free(&reset->writer);
    if (reset->branch)
        archive_close(reset->branch);
    reset->branch = NULL;
}
