#include "archive/mirror_record.h"

#include "archive/mirrors.h"
#include "archive/record.h"
#include "archive/state.h"

#define RECORD_KEY MIRRORS_FOLDER "mirror.of.json"
#define RECORD_LIMIT (64 * KIB)

err *archive_mirror_of(archive *a, char **first)
{
    AUTO_JSON json_t *record = NULL;
    *first = NULL;
    err *e = record_get_fresh(a->main->store, RECORD_KEY, RECORD_LIMIT, &record);
    if (e && !err_is(e, ERR_CORRUPT))
        return err_ignore(ERR_NOT_FOUND, e);
    /* That it is there is all that counts, so a damaged one will do. */
    err_free(e);
    const char *address = json_member_text(record, "first"), *text = json_member_text(record, "since");
    instant since = 0;
    err_free(text ? parse_instant(text, &since) : NULL);
    a->main->mirrors.since = since;
    *first = str_copy(address ? address : "an unknown archive");
    return NULL;
}

err *mirror_require_record(archive *a)
{
    return clock_elapsed() < a->main->mirrors.has_record_until ? NULL : mirror_require_record_afresh(a);
}

err *mirror_require_record_afresh(archive *a)
{
    AUTO_FREE char *first = NULL;
    TRY(archive_mirror_of(a, &first));
    a->main->mirrors.has_record_until = first ? clock_elapsed() + OWNER_FRESH_SECONDS : 0;
    if (!first)
        return err_hint(
            err_new(ERR_INVALID, "%s is not set up as a mirror", archive_location(a->main)),
            "if its disk is not mounted, mount it; otherwise set it up with `wal-c policy --mirrors`");
    return NULL;
}

instant mirror_since(const archive *a)
{
    return a->main->mirrors.since;
}

err *mirror_record_put(archive *a)
{
    AUTO_JSON json_t *record =
        json_pack("{so ss}", "first", json_text(archive_location(archive_first(a->main))), "since",
                  format_instant(clock_now()).text);
    return record_replace(a->main->store, RECORD_KEY, record, RECORD_INDENTED_WITH_NEWLINE);
}

err *mirror_record_remove(archive *a)
{
    a->main->mirrors.has_record_until = 0;
    return store_remove_one(a->main->store, RECORD_KEY);
}
