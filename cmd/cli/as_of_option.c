#include "cmd/cli/as_of_option.h"

#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "base/when.h"
#include "storage/versions.h"
#include "upkeep/versions/harm.h"

/* Clocks differ. */
#define FUTURE_SLACK (60 * MICROS_PER_SECOND)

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
    instant when = 0, now = clock_now();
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
    TRY(err_wrap(parse_when(s->values.as_of, now, &when), "--as-of"));
    if (when <= 0 || when > now + FUTURE_SLACK)
        return err_new(ERR_INVALID, "--as-of: %s is %s", format_when(when).text,
                       when <= 0 ? "too long ago" : "in the future");
    s->values.archive.store.as_of = when;
    /* A mirror would answer with what it holds now. */
    s->values.archive.mirrors.is_alone = true;
    settings_replace(s, "as-of", format_instant(when).text);
    if (text_among(c->name, judges))
        log_info("reading the archive as it was at %s", format_when(when).text);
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
