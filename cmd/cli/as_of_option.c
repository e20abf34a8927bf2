#include "cmd/cli/as_of_option.h"

#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "base/when.h"
#include "cmd/settings/as_of.h"
#include "storage/versions.h"
#include "upkeep/versions/harm.h"

/* These judge the archive's content, and so may find it harmed. */
static const char *const judges[] = {"restore", "backup-fetch", "backup-list", "status",  "verify",
                                     "drill",   "events",       "undo",        "extract", "wal-show",
                                     "copy",    "undelete",     NULL};
static const char *const other_readers[] = {
    "wal-fetch",   "wal-prefetch", "wal-verify", "fill",   "recovery-end", "place-tablespaces", "daemon",
    "branch list", "st ls",        "st cat",     "st get", "st stat",      "st check read",     NULL};

err *as_of_option_apply(const command *c, invocation *call)
{
    settings *s = &call->settings;
    if (!s->values.as_of)
        return NULL;
    if (!text_among(c->name, judges) && !text_among(c->name, other_readers)) {
        /* A restored server has it in its file, and may become a writer later. */
        if (setting_choice_of(s, "as-of")->source == FROM_FILE) {
            setting_forget(s, "as-of");
            return NULL;
        }
        return err_hint(
            err_new(ERR_INVALID, "%s may write to the archive, so it cannot work as of a past time", c->name),
            "leave out %s; `wal-c undelete --as-of TIME` puts the archive back",
            setting_choice_of(s, "as-of")->origin);
    }
    if (s->values.archive.mirrors.failover_count > 0 && !s->values.target_storage &&
        text_among(c->name, judges) && !text_equal(c->name, "undelete"))
        return err_hint(
            err_new(ERR_INVALID,
                    "--as-of reads one archive, and the newest WAL may lie in a failover storage"),
            "put the archive back with `wal-c undelete`, or add --target-storage default to read it alone");
    TRY(settings_apply_as_of(s));
    if (text_among(c->name, judges))
        log_info("reading the archive as it was at %s", format_when(s->values.archive.store.as_of).text);
    return NULL;
}

void as_of_option_suggest(const command *c, const invocation *call, err_kind failure)
{
    bool met_damage = failure == ERR_CORRUPT || failure == ERR_KEY || call->exit_code == EXIT_DAMAGED;
    bool lacks_some = failure == ERR_NOT_FOUND || failure == ERR_INVALID || call->found_no_backup ||
                      (!failure && call->exit_code != 0);
    if (!c || !call->archive || !(met_damage || lacks_some) || cancel_requested() ||
        call->settings.values.archive.store.as_of ||
        (!text_among(c->name, judges) && !text_equal(c->name, "check")))
        return;
    store *s = archive_store(call->archive);
    /* A store that has not answered yet was not the trouble, and may be down. */
    if (!store_may_keep_versions(s) || !(store_read_clock(s).is_known || text_equal(c->name, "undelete")))
        return;
    archive_harm harm = {0};
    log_and_free(LOG_DEBUG, archive_find_harm(call->archive, met_damage, &harm));
    if (!harm.last_whole)
        return;
    label when = format_instant(harm.last_whole);
    log_and_free(LOG_WARNING,
                 err_hint(err_new(ERR_CORRUPT,
                                  "%zu objects that the archive needs were deleted or overwritten, but the "
                                  "bucket still has their old versions",
                                  harm.objects),
                          "add --as-of %s to read the archive as it was before; `wal-c undelete --as-of %s` "
                          "puts it back",
                          when.text, when.text));
}
