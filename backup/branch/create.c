#include "backup/branch/create.h"

#include "backup/branch/delete.h"
#include "backup/branch/writer.h"
#include "backup/catalog/permanence.h"
#include "base/text.h"

static err *name_is_taken(const archive *branch)
{
    return err_hint(err_new(ERR_CONFLICT, "there is a branch named %s already", branch->branch_name),
                    "choose another name; `wal-c restore DIR --branch %s` rebuilds that one's server",
                    branch->branch_name);
}

static err *find_attempt(archive *branch, archive *parent, const recovery_plan *plan, bool *attempted)
{
    branch_record existing;
    AUTO_WAL_OBJECTS wal_objects own = {0};
    err *e = branch_record_get(branch->main->store, branch->branch_name, &existing);
    *attempted = !e && text_equal(existing.parent, parent->branch_name) &&
                 text_equal(existing.backup, plan->backup->name) && branch_fork(&existing) == plan->end &&
                 history_timeline(&existing.inherited) == plan->timeline->id;
    branch_record_free(&existing);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    if (*attempted)
        TRY(wal_objects_list(branch, "", 1, &own));
    return *attempted && own.count == 0 ? NULL : name_is_taken(branch);
}

err *branch_check_new(archive *branch, archive *parent, const recovery_plan *plan, const char *data_directory)
{
    bool attempted = false, has_server = false;
    TRY(find_attempt(branch, parent, plan, &attempted));
    if (attempted)
        TRY(branch_has_other_writer(branch, data_directory, &has_server));
    return has_server ? name_is_taken(branch) : NULL;
}

/* The mark is ours to take off again if no one but other branches wanted it. */
static err *mark_is_for_branches(const backup_info *backup, bool *ours)
{
    bool permanent = false;
    branch_records others = {0};
    TRY(backup_is_permanent(backup->home, backup->name, &permanent));
    err *e = branch_records_list(backup->home->main->store, &others);
    *ours = !permanent;
    VEC_EACH (other, &others)
        *ours |= other->marked_backup && text_equal(other->backup, backup->name) &&
                 text_equal(other->backup_home, backup->home->branch_name);
    branch_records_free(&others);
    return e;
}

static err *write_record(archive *branch, archive *parent, const recovery_plan *plan)
{
    branch_record record = {.name = branch->branch_name,
                            .parent = parent->branch_name,
                            .backup = plan->backup->name,
                            .backup_home = plan->backup->home->branch_name,
                            .created = clock_now()};
    TRY(mark_is_for_branches(plan->backup, &record.marked_backup));
    /* A server of a deleted branch of this name may have written a little more. */
    TRY(branch_clear_objects(branch));
    VEC_EACH (span, &plan->timeline->history)
        VEC_PUSH(&record.inherited,
                 (history_span){span->timeline, MIN(span->begin, plan->end), MIN(span->end, plan->end)});
    err *e = branch_record_create(branch->main->store, &record);
    history_free(&record.inherited);
    return e;
}

err *branch_create(archive *branch, archive *parent, const recovery_plan *plan)
{
    bool attempted = false;
    TRY(find_attempt(branch, parent, plan, &attempted));
    if (!attempted)
        TRY(write_record(branch, parent, plan));
    return backup_set_permanent(plan->backup->home, plan->backup->name, true);
}
