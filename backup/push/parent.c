#include "backup/push/parent.h"

#include "backup/catalog/lineage.h"
#include "backup/catalog/readings.h"
#include "base/log.h"

static bool is_ancestor(const backup_info *backup, const parent_needs *needs)
{
    return backup->finish <= needs->start && backup->start < needs->start &&
           backup_lies_on(backup, needs->history) &&
           (backup->system_id == 0 || backup->system_id == needs->cluster->system_id);
}

/*
 * ERR_INVALID means "take a full backup". ERR_CORRUPT, ERR_NOT_FOUND and ERR_CONFLICT mean "try an older
 * one".
 */
static err *open_parent(const catalog *backups, const backup_info *parent, const parent_policy *policy,
                        const parent_needs *needs, chain *out)
{
    unsigned most = policy->max_steps ? policy->max_steps : DEFAULT_MAX_STEPS;
    const backup_info *damaged = catalog_damaged_member(backups, parent);
    if (damaged)
        return err_hint(
            err_new(ERR_CORRUPT, "backup %s is known to be damaged: %s", damaged->name, damaged->damage),
            "once it is mended, `wal-c verify %s` clears that", damaged->name);
    if (!parent->has_index)
        return err_new(ERR_INVALID,
                       "backup %s was not written by wal-c and has no index; `merge` gives it one",
                       parent->name);
    if (parent->unsorted)
        return err_new(ERR_INVALID, "backup %s %s", parent->name,
                       parent->is_foreign ? "spells its file names in a way that no incremental can build on"
                                          : "was taken through one BASE_BACKUP stream");
    if (parent->depth >= most)
        return err_new(ERR_INVALID, "the chain of %s has %u incremental%s, and the limit is %u", parent->name,
                       parent->depth, parent->depth == 1 ? "" : "s", most);
    err *e = reading_blame(backups, parent, chain_open(backups, parent, out));
    TRY(err_is(e, ERR_KEY) ? err_as(ERR_INVALID, e) : e);
    VEC_EACH (member, out)
        if (!member->backup->has_index)
            return err_new(ERR_INVALID, "backup %s has lost its index", member->backup->name);
    /* So that one key, and WAL-G, can restore the whole chain. */
    if (out->items[0].index.key_id != keyring_writer_id(archive_keys(parent->home)))
        return err_new(ERR_INVALID, "the encryption key has changed since backup %s", parent->name);
    if (out->items[0].index.has_checksums != needs->cluster->has_checksums)
        return err_new(ERR_INVALID, "data checksums were turned %s after backup %s",
                       needs->cluster->has_checksums ? "on" : "off", parent->name);
    return reading_blame(backups, parent, chain_check_objects(out));
}

static err *open_named(const catalog *backups, const parent_policy *policy, const parent_needs *needs,
                       chain *out)
{
    const backup_info *backup = catalog_find(backups, policy->name);
    if (!backup)
        return err_hint(err_new(ERR_INVALID, "the archive holds no backup named \"%s\"", policy->name),
                        "`wal-c backup-list` shows the names");
    if (!is_ancestor(backup, needs))
        return err_new(ERR_INVALID, "backup %s does not lie in this server's past", backup->name);
    return open_parent(backups, backup, policy, needs, out);
}

err *parent_choose(const catalog *backups, const parent_policy *policy, const parent_needs *needs, chain *out,
                   char **why_full)
{
    if (policy->name)
        return open_named(backups, policy, needs, out);
    const char *reason =
        backups->count ? "no backup lies in this server's past" : "there is no backup to build on";
    for (size_t i = backups->count; i-- > 0;) {
        const backup_info *backup = &backups->items[i];
        if (!is_ancestor(backup, needs)) {
            if (backup->start < needs->start)
                log_info("backup %s does not lie in this server's past", backup->name);
            continue;
        }
        if (policy->only_full && backup->parent)
            continue;
        err *e = open_parent(backups, backup, policy, needs, out);
        if (!e)
            return NULL;
        chain_free(out);
        if (err_is(e, ERR_INVALID)) {
            str_replace(why_full, str_copy(err_message(e)));
            err_free(e);
            return NULL;
        }
        if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND) && !err_is(e, ERR_CONFLICT))
            return e;
        log_and_free(LOG_WARNING, err_wrap(e, "not building on backup %s", backup->name));
        reason = "every backup to build on is damaged";
    }
    str_replace(why_full, str_copy(reason));
    return NULL;
}
