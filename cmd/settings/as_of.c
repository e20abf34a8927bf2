#include "cmd/settings/as_of.h"

#include "base/when.h"

/* Clocks differ. */
#define FUTURE_SLACK (60 * MICROS_PER_SECOND)

err *settings_apply_as_of(settings *s)
{
    instant when = 0, now = clock_now();
    if (!s->values.as_of)
        return NULL;
    TRY(err_wrap(parse_when(s->values.as_of, now, &when), "--as-of"));
    if (when <= 0 || when > now + FUTURE_SLACK)
        return err_new(ERR_INVALID, "--as-of: %s is %s", format_when(when).text,
                       when <= 0 ? "too long ago" : "in the future");
    s->values.archive.store.as_of = when;
    /* A mirror would answer with what it holds now. */
    s->values.archive.mirrors.is_alone = true;
    settings_replace(s, "as-of", format_instant(when).text);
    return NULL;
}
