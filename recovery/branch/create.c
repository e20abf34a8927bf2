#include "recovery/branch/create.h"

#include "backup/catalog/permanence.h"
#include "base/text.h"
#include "recovery/branch/delete.h"
#include "recovery/branch/writer.h"

static err *name_is_taken(const archive *branch)
{
    return err_hint(err_new(ERR_CONFLICT, "there is a branch named %s already", archive_branch_name(branch)),
                    "choose another name; `wal-c restore DIR --branch %s` rebuilds that one's server",
                    archive_branch_name(branch));
}

static err *find_attempt(archive *branch, archive *parent, const recovery_plan *plan, bool *attempted)
{
    branch_record existing;
    AUTO_WAL_OBJECTS wal_objects own = {0};
    err *e = branch_record_get(archive_store(archive_main(branch)), archive_branch_name(branch), &existing);
    *attempted = !e && text_equal(existing.parent, archive_branch_name(parent)) &&
                 text_equal(existing.backup, plan->backup->name) && branch_fork(&existing) == plan->end &&
                 history_timeline(&existing.inherited) == plan->timeline->id;
    branch_record_free(&existing);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    if (*attempted)
        TRY(wal_objects_list(branch, "", 1, &own));
    return *attempted && own.count == 0 ? NULL : name_is_taken(branch);
}

err *branch_check_restore(const new_server *server, archive *branch, archive *parent,
                          const recovery_plan *plan, const char *data_directory)
{
    bool attempted = false, has_server = false;
    if (!server->new_branch)
        return NULL;
    TRY(find_attempt(branch, parent, plan, &attempted));
    if (attempted)
        TRY(branch_has_other_writer(branch, data_directory, &has_server));
    return has_server ? name_is_taken(branch) : NULL;
}

/* Lists the members whose permanent marks exist only for branches, and so may be taken off with the last. */
static err *list_own_marks(const backup_chain *members, const branch_records *others, strings *marked)
{
    VEC_EACH (member, members) {
        bool permanent = false;
        TRY(backup_is_permanent((*member)->home, (*member)->name, &permanent));
        bool ours = !permanent;
        VEC_EACH (other, others)
            ours |= branch_marks(other, archive_branch_name((*member)->home), (*member)->name);
        if (ours)
            strings_add(marked, str_copy((*member)->name));
    }
    return NULL;
}

static err *write_record(archive *branch, archive *parent, const recovery_plan *plan,
                         const backup_chain *members)
{
    AUTO_STRINGS strings marked = {0};
    AUTO_BRANCH_RECORDS branch_records others = {0};
    TRY(branch_records_list(archive_store(archive_main(branch)), &others));
    TRY(list_own_marks(members, &others, &marked));
    branch_record record = {.name = (char *)archive_branch_name(branch),
                            .parent = (char *)archive_branch_name(parent),
                            .backup = plan->backup->name,
                            .backup_home = (char *)archive_branch_name(plan->backup->home),
                            .marked = marked,
                            .created = clock_now()};
    /* A server of a deleted branch of this name may have written a little more. */
    TRY(branch_clear_objects(branch));
    VEC_EACH (span, &plan->timeline->history)
        VEC_PUSH(&record.inherited,
                 (history_span){span->timeline, MIN(span->begin, plan->end), MIN(span->end, plan->end)});
    err *e = branch_record_create(archive_store(archive_main(branch)), &record);
    history_free(&record.inherited);
    return err_is(e, ERR_CONFLICT) ? err_first(name_is_taken(branch), e) : e;
}

err *branch_create(const new_server *server, archive *branch, const lineage *parent,
                   const recovery_plan *plan)
{
    bool attempted = false;
    (void)server;
    backup_chain members = {0};
    TRY(find_attempt(branch, parent->archive, plan, &attempted));
    err *e = catalog_chain(&parent->backups, plan->backup, &members);
    if (!e && !attempted)
        e = write_record(branch, parent->archive, plan, &members);
    /* WAL-G's `delete` goes by each backup's own mark. */
    for (size_t i = members.count; i-- > 0 && !e;)
        e = backup_set_permanent(members.items[i]->home, members.items[i]->name, true);
    VEC_FREE(&members);
    return e;
}
