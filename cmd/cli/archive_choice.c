#include "cmd/cli/archive_choice.h"

#include <string.h>

#include "archive/united.h"
#include "base/hash.h"
#include "base/text.h"

/*
 * They read from whichever archive has what they need. So do `promote`, `wal-fetch` and `fill`, which unite
 * the archive themselves.
 */
static const char *const reading_all[] = {
    "backup-fetch", "backup-list",       "branch create",   "branch reset", "drill", "events", "extract",
    "resolve",      "patroni bootstrap", "patroni restore", "restore",      "undo",  NULL};
/* They judge one archive, which WAL-G may have spread over its failover storages. A mirror is another one. */
static const char *const judging_one[] = {"backup-mark", "verify", "wal-show", "wal-verify", NULL};

/* What one storage holds may be all that a backup in another has, so these never see just some of them. */
static bool removes(const command *c)
{
    return text_equal(c->name, "expire") || command_is_in_family(c, "delete");
}

static bool names_one(const char *target)
{
    return target && !text_equal(target, EVERY_ARCHIVE);
}

static err *refuse_partial_removal(const invocation *call)
{
    const char *flag = settings_text_from(&call->settings, "target-storage", FROM_FLAG);
    /* In the environment it is meant for the commands that write, and WAL-G's `delete` ignores it too. */
    if (!flag)
        return NULL;
    return err_hint(err_new(ERR_INVALID, "a backup in another failover storage may need what %s holds", flag),
                    "leave out --target-storage, so that all of them are considered together");
}

err *archive_choice_target(const command *c, invocation *call, archive_choice *choice)
{
    settings_values *values = &call->settings.values;
    const char *name = values->target_storage;
    mirror *target = NULL;
    archive *opened = NULL;
    if (!names_one(name) || !values->archive.store.location || command_is_in_family(c, "st") ||
        text_equal(c->name, "verify"))
        return NULL;
    choice->first = values->archive;
    if (!text_equal(name, FIRST_ARCHIVE_NAME)) {
        TRY(archive_open(&choice->first, &choice->opened));
        TRY(err_wrap(archive_find_mirror(archive_main(choice->opened), name, &target), "--target-storage"));
    }
    if (removes(c) && values->archive.mirrors.failover_count > 0 && (!target || mirror_is_failover(target)))
        return refuse_partial_removal(call);
    if (target) {
        TRY(mirror_open(target, &opened));
        values->archive = *archive_settings(opened);
        values->archive.branch = choice->first.branch;
        values->archive.mirrors.without = choice->first.mirrors.without;
    }
    values->archive.mirrors.is_alone = true;
    values->worker.settings_hash = hash64(name, strlen(name), values->worker.settings_hash);
    return NULL;
}

/* A repair takes from the other archives, so the target is opened as one of the first's mirrors. */
static err *choose_verified(invocation *call, archive_choice *choice, const char *name)
{
    mirror *target = NULL;
    archive *opened = NULL;
    if (text_equal(name, FIRST_ARCHIVE_NAME))
        return NULL;
    TRY(err_wrap(archive_find_mirror(call->archive, name, &target), "--target-storage"));
    TRY(mirror_open(target, &opened));
    choice->plain = call->archive;
    choice->is_borrowed = true;
    call->archive = opened;
    return NULL;
}

err *archive_choice_unite(const command *c, invocation *call, archive_choice *choice)
{
    bool reads_all = text_among(c->name, reading_all);
    archive *united = NULL;
    if (text_equal(c->name, "verify") && names_one(call->settings.values.target_storage))
        return choose_verified(call, choice, call->settings.values.target_storage);
    if (!call->archive || !(reads_all || removes(c) || text_among(c->name, judging_one)))
        return NULL;
    TRY(archive_unite(call->archive, reads_all ? UNITE_ALL : UNITE_SPREAD, &united));
    if (!united)
        return NULL;
    choice->plain = call->archive;
    call->archive = united;
    return reads_all ? NULL : archive_insist(united);
}

void archive_choice_end(invocation *call, archive_choice *choice)
{
    archive_close(choice->is_borrowed ? NULL : call->archive);
    call->archive = NULL;
    archive_close(choice->plain);
    archive_close(choice->opened);
}
