#include "upkeep/retention/mark.h"

#include <strings.h>

#include "archive/fan_out.h"
#include "backup/catalog/lineage.h"
#include "backup/catalog/permanence.h"
#include "backup/format/layout.h"
#include "base/log.h"
#include "base/text.h"

static bool is_made_from(const branch_record *branch, const backup_info *backup)
{
    return text_equal(branch->backup, backup->name) &&
           text_equal(branch->backup_home, archive_branch_name(backup->home));
}

static err *mark_member(const backup_info *member, branch_records *branches)
{
    /* Deleting a branch takes off the marks that it set, so this one must no longer be the branch's. */
    VEC_EACH (branch, branches) {
        if (!branch_marks(branch, archive_branch_name(member->home), member->name))
            continue;
        strings rest = {0};
        VEC_EACH (name, &branch->marked)
            if (!text_equal(*name, member->name))
                strings_add(&rest, str_copy(*name));
        strings_free(&branch->marked);
        branch->marked = rest;
        TRY(branch_record_replace(archive_store(archive_main(member->home)), branch));
    }
    return backup_set_permanent(member->home, member->name, true);
}

/* The full backup comes first, so that no interruption leaves a permanent child of an impermanent parent. */
static err *mark_chain(const catalog *backups, const backup_info *backup, branch_records *branches,
                       strings *affected)
{
    backup_chain chain = {0};
    err *e = catalog_chain(backups, backup, &chain);
    for (size_t i = chain.count; i-- > 0 && !e;) {
        e = mark_member(chain.items[i], branches);
        strings_add(affected, str_copy(chain.items[i]->name));
    }
    VEC_FREE(&chain);
    return e;
}

static err *unmark(const catalog *backups, const backup_info *backup, const branch_records *branches,
                   strings *affected)
{
    VEC_EACH (branch, branches)
        if (is_made_from(branch, backup))
            return err_hint(
                err_new(ERR_CONFLICT, "branch %s was made from backup %s", branch->name, backup->name),
                "delete the branch first");
    const backup_info *descendant = NULL;
    TRY(backup_permanent_descendant(backups, backup, &descendant));
    if (descendant)
        return err_hint(
            err_new(ERR_CONFLICT, "the permanent backup %s builds on %s", descendant->name, backup->name),
            "take the mark off that one first");
    strings_add(affected, str_copy(backup->name));
    return backup_set_permanent(backup->home, backup->name, false);
}

/* Only LATEST needs the timelines, whose history files may be in a codec that wal-c does not read. */
static err *load(archive *a, const char *name, lineage *model)
{
    cluster_identity owner;
    *model = (lineage){.archive = a};
    TRY(archive_owner(a, &owner));
    return strcasecmp(name, LATEST_BACKUP) == 0 || archive_branch_name(a)
               ? lineage_load(a, TIMELINES_ONLY, model)
               : catalog_load(a, &model->backups);
}

static err *mark_in(archive *a, const char *name, bool permanent, strings *affected)
{
    AUTO_LINEAGE lineage model = {0};
    AUTO_BRANCH_RECORDS branch_records branches = {0};
    const backup_info *backup = NULL;
    TRY(load(a, name, &model));
    TRY(lineage_find_backup(&model, name, &backup));
    TRY(branch_records_list(archive_store(archive_main(a)), &branches));
    return permanent ? mark_chain(&model.backups, backup, &branches, affected)
                     : unmark(&model.backups, backup, &branches, affected);
}

static err *mark_in_mirror(mirror *m, const char *name, bool permanent)
{
    AUTO_FREE char *key = sentinel_key(name);
    AUTO_STRINGS strings affected = {0};
    archive *other = NULL;
    bool is_there = false;
    TRY(mirror_reach(m, &other));
    TRY(store_exists(archive_store(other), key, &is_there));
    return is_there ? mark_in(other, name, permanent, &affected) : NULL;
}

/* Catching up passes a mark on, but never the taking off of one, which may have been set in the mirror. */
err *backup_mark(archive *a, const char *name, bool permanent, strings *affected)
{
    mirror_set mirrors;
    err *failure = NULL;
    TRY(mark_in(a, name, permanent, affected));
    TRY(archive_mirrors(a, &mirrors));
    for (size_t i = 0; i < mirrors.count; i++) {
        mirror *m = mirrors.items[i];
        err *e = mirror_is_failover(m) ? NULL : mark_in_mirror(m, *VEC_LAST(affected), permanent);
        if (e && permanent)
            log_and_free(LOG_WARNING,
                         err_wrap(e, "the mirror %s gets the mark when it is caught up", mirror_name(m)));
        else
            failure = err_first(failure, err_wrap(e, "the mark is off in %s, but not in the mirror %s",
                                                  archive_location(a), mirror_name(m)));
    }
    return err_hint(failure, "run the same command again when the mirror is back");
}
