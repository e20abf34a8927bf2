#include "archive/drill_record.h"

#include "archive/record.h"
#include "archive/state.h"
#include "base/log.h"
#include "base/text.h"

#define RECORD_KEY OWN_FOLDER "last-drill.json"

static json_t *json_seconds(double seconds)
{
    return seconds < 0 ? json_null() : json_real(seconds);
}

json_t *drill_record_json(const drill_record *record)
{
    return json_pack("{sb so ss so so so so so so so sO?}", "ok", !record->failure, "error",
                     json_text(record->failure), "time", format_instant(record->finished).text, "host",
                     json_text(record->host), "target", json_text(record->target), "backup_name",
                     json_text(record->backup), "seconds_at_risk", json_seconds(record->seconds_at_risk),
                     "download_seconds", json_seconds(record->download_seconds), "replay_seconds",
                     json_seconds(record->replay_seconds), "check_seconds",
                     json_seconds(record->check_seconds), "configuration", record->configuration);
}

bool drill_record_has_refusal(const drill_record *record)
{
    for (size_t i = 0; i < json_array_size(record->configuration); i++)
        if (text_equal(json_member_text(json_array_get(record->configuration, i), "outcome"), "refused"))
            return true;
    return false;
}

err *drill_record_put(archive *a, const drill_record *record)
{
    AUTO_JSON json_t *document = drill_record_json(record);
    return record_replace(a->store, RECORD_KEY, document, RECORD_INDENTED);
}

static double seconds_in(const json_t *document, const char *key)
{
    const json_t *value = json_object_get(document, key);
    return json_is_number(value) ? json_number_value(value) : -1;
}

static err *load(archive *a, drill_record *out)
{
    AUTO_JSON json_t *document = NULL;
    instant finished = 0;
    TRY(record_get(a->store, RECORD_KEY, MIB, &document));
    const char *time = json_member_text(document, "time"), *failure = json_member_text(document, "error");
    TRY(err_as(ERR_CORRUPT, parse_instant(time ? time : "", &finished)));
    json_t *configuration = json_object_get(document, "configuration");
    *out = (drill_record){finished,
                          json_is_true(json_object_get(document, "ok")) ? NULL
                                                                        : str_copy(failure ? failure : "?"),
                          str_copy(json_member_text(document, "host")),
                          str_copy(json_member_text(document, "target")),
                          str_copy(json_member_text(document, "backup_name")),
                          seconds_in(document, "seconds_at_risk"),
                          seconds_in(document, "download_seconds"),
                          seconds_in(document, "replay_seconds"),
                          seconds_in(document, "check_seconds"),
                          json_is_array(configuration) ? json_incref(configuration) : NULL};
    return NULL;
}

err *drill_record_get(archive *a, drill_record *out)
{
    *out = (drill_record){0};
    err *e = load(a, out);
    if (!err_is(e, ERR_CORRUPT))
        return err_ignore(ERR_NOT_FOUND, e);
    log_and_free(LOG_WARNING, err_wrap(store_name_object(a->store, RECORD_KEY, e), "ignoring a record"));
    return NULL;
}

void drill_record_free(drill_record *record)
{
    free(record->failure);
    free(record->host);
    free(record->target);
    free(record->backup);
    json_decref(record->configuration);
}
