#include "archive/predecessor.h"

#include "archive/record.h"
#include "archive/state.h"
#include "base/log.h"
#include "base/text.h"
#include "base/when.h"

#define RECORD_KEY OWN_FOLDER "predecessor.json"
#define HIGHEST_VERSION 999

err *predecessor_decode(const json_t *document, predecessor *out)
{
    uint64_t version = 0;
    const char *time = json_member_text(document, "time"), *location = json_member_text(document, "archive");
    TRY(err_as(ERR_CORRUPT, parse_instant(time ? time : "", &out->recorded)));
    if (!location)
        return err_new(ERR_CORRUPT, "it names no archive");
    json_member_u64(document, "system_identifier", &out->system_id);
    json_member_u64(document, "major_version", &version);
    out->major_version = version <= HIGHEST_VERSION ? (int)version : 0;
    out->location = text_one_line(location);
    return NULL;
}

err *predecessor_get(archive *a, predecessor *out)
{
    AUTO_JSON json_t *document = NULL;
    *out = (predecessor){0};
    err *e = record_get(a->main->store, RECORD_KEY, MIB, &document);
    if (!e)
        e = predecessor_decode(document, out);
    if (!err_is(e, ERR_CORRUPT))
        return err_ignore(ERR_NOT_FOUND, e);
    log_and_free(LOG_WARNING,
                 err_wrap(store_name_object(a->main->store, RECORD_KEY, e), "ignoring a record"));
    return NULL;
}

json_t *predecessor_json(const predecessor *p)
{
    if (!p->location)
        return json_null();
    return json_pack("{so so so ss}", "archive", json_text(p->location), "system_identifier",
                     json_u64(p->system_id), "major_version",
                     p->major_version ? json_integer(p->major_version) : json_null(), "time",
                     format_instant(p->recorded).text);
}

err *predecessor_put(archive *a, const predecessor *p)
{
    AUTO_JSON json_t *document = predecessor_json(p);
    return record_replace(a->main->store, RECORD_KEY, document, RECORD_INDENTED_WITH_NEWLINE);
}

err *predecessor_remove(archive *a)
{
    return err_ignore(ERR_NOT_FOUND, store_remove_one(a->main->store, RECORD_KEY));
}

char *predecessor_describe(const predecessor *p)
{
    return p->major_version ? str_format("%s (PostgreSQL %d)", p->location, p->major_version)
                            : str_copy(p->location);
}

void predecessor_advise(archive *a, buf *advice)
{
    AUTO_PREDECESSOR predecessor p = {0};
    log_and_free(LOG_DEBUG, predecessor_get(a, &p));
    if (!p.location)
        return;
    AUTO_FREE char *name = predecessor_describe(&p), *word = text_shell_word(p.location);
    buf_printf(
        advice,
        "\n    this archive began at %s, after an upgrade; earlier states are in %s: restore them with "
        "--archive %s",
        format_when(p.recorded).text, name, word);
}

void predecessor_free(predecessor *p)
{
    str_replace(&p->location, NULL);
}
