/*
 * wal-c's expiry keeps what a branch's record names. WAL-G's `delete` goes only by each backup's permanent
 * mark, so a branch sets that too, unless it has a time to live or is confined: the credentials that end such
 * a branch could not take the mark off again.
 */
#include "recovery/branch/create.h"

#include "backup/catalog/permanence.h"
#include "backup/format/layout.h"
#include "base/log.h"
#include "base/text.h"
#include "recovery/branch/delete.h"
#include "recovery/branch/recipe.h"
#include "recovery/branch/writer.h"

static const branch_recipe *recipe_of(const new_server *server)
{
    static const branch_recipe plain = {0};
    return server->recipe ? server->recipe : &plain;
}

static err *name_is_taken(const archive *branch)
{
    return err_hint(err_new(ERR_CONFLICT, "there is a branch named %s already", archive_branch_name(branch)),
                    "choose another name; `wal-c restore DIR --branch %s` rebuilds that one's server, "
                    "and `wal-c branch reset %s` begins it anew",
                    archive_branch_name(branch), archive_branch_name(branch));
}

/* Free `existing` after a failure too. */
static err *find_attempt(const branch_recipe *recipe, archive *branch, archive *parent,
                         const recovery_plan *plan, branch_record *existing, bool *attempted)
{
    AUTO_WAL_OBJECTS wal_objects own = {0};
    err *e = branch_record_get(archive_store(archive_main(branch)), archive_branch_name(branch), existing);
    *attempted = !e && text_equal(existing->parent, archive_branch_name(parent)) &&
                 text_equal(existing->backup, plan->backup->name) && branch_fork(existing) == plan->end &&
                 history_timeline(&existing->inherited) == plan->timeline->id &&
                 existing->has_script == (recipe->script_name != NULL) &&
                 !existing->expires == (recipe->ttl == 0);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    if (*attempted)
        TRY(wal_objects_list(branch, "", 1, &own));
    return *attempted && own.count == 0 ? NULL : name_is_taken(branch);
}

err *branch_check_open(const new_server *server, archive *source, const recovery_plan *plan)
{
    bool shows_replay = new_server_stays_in_recovery(server) || new_server_is_patronis(server);
    for (archive *a = source; archive_branch_name(a); a = archive_parent(a)) {
        TRY(archive_load_branch(a));
        const branch_record *branch = archive_branch(a);
        if (branch->has_script && !branch->opens_at)
            return err_hint(err_new(ERR_CONFLICT, "the --after-start script of branch %s has not succeeded",
                                    branch->name),
                            "`wal-c branch reset %s` runs it again", branch->name);
        if (branch->has_script && plan->end < branch->opens_at)
            return err_hint(
                err_new(ERR_CONFLICT,
                        "that is before the --after-start script of branch %s succeeded, at LSN %s",
                        branch->name, format_lsn(branch->opens_at).text),
                "choose a later target");
        if (branch->has_script && shows_replay && plan->backup->finish < branch->opens_at)
            return err_hint(err_new(ERR_CONFLICT,
                                    "the server would take queries while it replays what came before the "
                                    "--after-start script of branch %s",
                                    branch->name),
                            "take a backup of the branch first, with `wal-c backup-push --branch %s`",
                            branch->name);
    }
    return NULL;
}

err *branch_check_restore(const new_server *server, archive *branch, archive *source,
                          const recovery_plan *plan, const char *data_directory)
{
    bool attempted = false, has_server = false;
    branch_record existing;
    /* A throwaway server admits nobody but its maker, who can read the archive anyway. */
    TRY(new_server_is_throwaway(server) ? NULL : branch_check_open(server, source, plan));
    if (!server->new_branch || recipe_of(server)->resets)
        return NULL;
    err *e = find_attempt(recipe_of(server), branch, source, plan, &existing, &attempted);
    branch_record_free(&existing);
    TRY(e);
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

typedef struct {
    const branch_recipe *recipe;
    archive *branch, *parent;
    const recovery_plan *plan;
    backup_chain members;
    branch_records all;
    branch_record record;
} creation;

static bool sets_marks(const branch_record *record)
{
    return !record->expires && !record->is_confined;
}

static err *describe(creation *c, bool is_confined)
{
    const recovery_plan *plan = c->plan;
    branch_record *record = &c->record;
    branch_record_free(record);
    *record = (branch_record){.name = str_copy(archive_branch_name(c->branch)),
                              .parent = str_copy(archive_branch_name(c->parent)),
                              .backup = str_copy(plan->backup->name),
                              .backup_home = str_copy(archive_branch_name(plan->backup->home)),
                              .created = clock_now(),
                              .has_script = c->recipe->script_name != NULL,
                              .is_confined = is_confined};
    if (c->recipe->ttl > 0)
        record->expires = record->created + (instant)(c->recipe->ttl * MICROS_PER_SECOND);
    VEC_EACH (span, &plan->timeline->history)
        VEC_PUSH(&record->inherited,
                 (history_span){span->timeline, MIN(span->begin, plan->end), MIN(span->end, plan->end)});
    return sets_marks(record) ? list_own_marks(&c->members, &c->all, &record->marked) : NULL;
}

static err *write_first_record(creation *c)
{
    store *main = archive_store(archive_main(c->branch));
    TRY(branch_records_list(main, &c->all));
    TRY(describe(c, false));
    /* A server of a deleted branch of this name may have written a little more. */
    TRY(branch_clear_objects(c->branch));
    err *e = branch_record_create(main, &c->record);
    if (err_is(e, ERR_DENIED)) {
        log_and_free(LOG_DEBUG, e);
        TRY(describe(c, true));
        e = branch_record_create(main, &c->record);
    }
    if (err_is(e, ERR_DENIED))
        return err_first(err_hint(err_new(ERR_DENIED, "%s", err_message(e)),
                                  "choose a name that these credentials are meant for, or let them write and "
                                  "delete " BRANCH_FOLDER "%s/*",
                                  c->record.name),
                         e);
    return err_is(e, ERR_CONFLICT) ? err_first(name_is_taken(c->branch), e) : e;
}

/*
 * The old record stays until the new one replaces it, so an expiry never finds the fork unclaimed, and an
 * interrupted reset can be repeated. The old WAL goes first, since it does not fit the new fork.
 */
static err *replace_record(creation *c)
{
    archive *main = archive_main(c->branch);
    const branch_record *old = NULL;
    TRY(branch_records_list(archive_store(main), &c->all));
    VEC_EACH (other, &c->all)
        old = text_equal(other->name, archive_branch_name(c->branch)) ? other : old;
    if (!old)
        return err_new(ERR_CONFLICT, "branch %s has just been deleted", archive_branch_name(c->branch));
    TRY(branch_refuse_children(&c->all, old->name));
    TRY(branch_release_marks(main, &c->all, old));
    TRY(branch_clear_history(c->branch));
    TRY(describe(c, old->is_confined));
    return branch_record_replace(archive_store(main), &c->record);
}

/* An expiry removes the sentinel and then looks for branches. We do the reverse, so one notices the other. */
static err *require_listed(const backup_info *backup)
{
    AUTO_FREE char *sentinel = sentinel_key(backup->name);
    bool listed = false;
    TRY(store_exists(archive_store(backup->home), sentinel, &listed));
    return listed ? NULL : err_new(ERR_NOT_FOUND, "backup %s is being deleted", backup->name);
}

static err *set_marks(creation *c)
{
    err *e = NULL;
    for (size_t i = c->members.count; i-- > 0 && !e;)
        e = backup_set_permanent(c->members.items[i]->home, c->members.items[i]->name, true);
    if (!err_is(e, ERR_DENIED))
        return e;
    log_and_free(LOG_DEBUG, err_wrap(e, "mark the branch's backup as permanent for WAL-G"));
    strings_free(&c->record.marked);
    TRY(branch_record_replace(archive_store(archive_main(c->branch)), &c->record));
    return require_listed(c->plan->backup);
}

static err *create(creation *c, const lineage *parent)
{
    bool attempted = false;
    TRY(catalog_chain(&parent->backups, c->plan->backup, &c->members));
    if (c->recipe->resets) {
        TRY(replace_record(c));
    } else {
        TRY(find_attempt(c->recipe, c->branch, c->parent, c->plan, &c->record, &attempted));
        TRY(attempted ? NULL : write_first_record(c));
    }
    return sets_marks(&c->record) ? set_marks(c) : require_listed(c->plan->backup);
}

err *branch_create(const new_server *server, archive *branch, const lineage *parent,
                   const recovery_plan *plan)
{
    creation c = {recipe_of(server), branch, parent->archive, plan};
    err *e = create(&c, parent);
    VEC_FREE(&c.members);
    branch_records_free(&c.all);
    branch_record_free(&c.record);
    return e || !server->recipe ? e : branch_recipe_store(branch, server);
}
