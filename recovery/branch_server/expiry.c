/*
 * A branch that is past its time is deleted even though its server runs. On this host that server is removed
 * first. Elsewhere its watcher sees the branch go, and stops it (wal/writer/branch_end.h).
 *
 * The time is the branch's own, so it never costs anybody else's data: a child branch that has time left, or
 * another unfinished directory that reads through the branch, keeps it. So does a backup of the branch that
 * somebody has marked as permanent, since no expiry may delete one.
 */
#include "recovery/branch_server/expiry.h"

#include "backup/catalog/permanence.h"
#include "base/file.h"
#include "base/task.h"
#include "base/text.h"
#include "recovery/branch/writer.h"
#include "recovery/branch_server/removal.h"

static int compare_newest_first(const void *a, const void *b)
{
    return COMPARE(((const branch_record *)b)->created, ((const branch_record *)a)->created);
}

static bool has_ended(const branch_expiry *expiry, const char *name)
{
    VEC_EACH (earlier, &expiry->due)
        if (!earlier->kept_because && text_equal(earlier->name, name))
            return true;
    return false;
}

static err *refuse_permanent_backups(archive *branch)
{
    AUTO_BACKUP_LISTING backup_listing backups = {0};
    TRY(catalog_list(branch, true, &backups));
    VEC_EACH (backup, &backups)
        if (metadata_is_permanent(backup->metadata))
            return err_new(ERR_CONFLICT, "its backup %s is permanent", backup->name);
    return NULL;
}

static err *refuse_other_users(archive *main, const branch_records *all, const branch_expiry *so_far,
                               const char *name, const branch_writer *writer)
{
    branch_records staying = {0};
    VEC_EACH (other, all)
        if (!has_ended(so_far, other->name))
            VEC_PUSH(&staying, *other);
    archive *branch = archive_open_branch(main, name);
    err *e = branch_refuse_children(&staying, name);
    /* A directory that has since been given another job keeps its hold. */
    bool is_taken_over = writer->state == WRITER_GONE && file_exists(writer->place.data_directory);
    if (!e)
        e = branch_refuse_holds(branch, &staying, is_taken_over ? NULL : &writer->place);
    if (!e)
        e = refuse_permanent_backups(branch);
    archive_close(branch);
    VEC_FREE(&staying);
    return e;
}

static err *end_branch(archive *main, const branch_records *all, const branch_expiry *so_far,
                       const branch_record *record, bool confirm, expired_branch *out)
{
    AUTO_BRANCH_WRITER branch_writer writer = {0};
    TRY(branch_writer_find(main, record, &writer));
    out->server = server_place_copy(&writer.place);
    TRY(refuse_other_users(main, all, so_far, record->name, &writer));
    out->removes_directory = writer.is_own;
    out->leaves_directory = !writer.is_own && writer.place.host && writer.state != WRITER_GONE;
    if (writer.is_own)
        TRY((confirm ? branch_server_remove : branch_server_check_removable)(writer.place.data_directory));
    branch_deletion deletion = {record->name, .confirm = true, .force = true, .created = record->created};
    return confirm ? branch_delete(main, &deletion, &(deletion_totals){0}) : NULL;
}

err *branches_expire(archive *main, bool confirm, branch_expiry *out)
{
    AUTO_BRANCH_RECORDS branch_records all = {0};
    err *failure = NULL;
    *out = (branch_expiry){0};
    TRY(branch_records_list(archive_store(main), &all));
    /* A child is newer than its parent. */
    VEC_SORT(&all, compare_newest_first);
    VEC_EACH (record, &all) {
        out->has_any_ttl |= record->expires != 0;
        if (!branch_is_past_its_time(record) || cancel_requested())
            continue;
        expired_branch due = {str_copy(record->name), record->expires};
        err *e = end_branch(main, &all, out, record, confirm, &due);
        due.kept_because = e ? str_copy(err_message(e)) : NULL;
        VEC_PUSH(&out->due, due);
        failure = err_first(failure, err_wrap(err_ignore(ERR_CONFLICT, e), "end branch %s", record->name));
    }
    return err_first(failure, cancel_check());
}

void branch_expiry_free(branch_expiry *expiry)
{
    VEC_EACH (branch, &expiry->due) {
        free(branch->name);
        free(branch->kept_because);
        server_place_free(&branch->server);
    }
    VEC_FREE(&expiry->due);
}
