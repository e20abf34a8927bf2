#include "wal/objects/expired.h"

#include "archive/record.h"
#include "archive/united.h"
#include "base/json.h"
#include "base/log.h"
#include "wal/objects/range_json.h"

#define RECORD_KEY OWN_FOLDER "expired.json"
#define RECORD_FORMAT 1

static err *decode(const json_t *record, expiry_record *out)
{
    uint64_t format = 0;
    if (json_member_u64(record, "format", &format) && format > RECORD_FORMAT)
        return err_hint(err_new(ERR_INVALID, "it has a newer format"), "upgrade wal-c");
    const json_t *removing = json_object_get(record, "removing");
    TRY(wal_ranges_from_json(json_object_get(record, "wal"), &out->wal));
    for (size_t i = 0; i < json_array_size(removing); i++)
        if (json_is_string(json_array_get(removing, i)))
            strings_add(&out->removing, str_copy(json_string_value(json_array_get(removing, i))));
    return NULL;
}

err *expiry_record_get(archive *a, expiry_record *out)
{
    AUTO_JSON json_t *record = NULL;
    *out = (expiry_record){0};
    err *e = record_get(archive_store(a), RECORD_KEY, JSON_MOST_BYTES, &record);
    if (!e)
        e = store_name_object(archive_store(a), RECORD_KEY, decode(record, out));
    if (!err_is(e, ERR_CORRUPT))
        return err_ignore(ERR_NOT_FOUND, e);
    log_and_free(LOG_WARNING, err_wrap(e, "expired WAL will look lost"));
    expiry_record_free(out);
    return NULL;
}

static err *add_wal_of(archive *a, void *set)
{
    AUTO_EXPIRY_RECORD expiry_record record = {0};
    err *e = expiry_record_get(a, &record);
    VEC_EACH (range, &record.wal)
        wal_ranges_add(set, *range);
    return e;
}

err *expiry_record_add_wal(archive *a, wal_ranges *set)
{
    return archive_each_member(a, add_wal_of, set);
}

err *expiry_record_put(archive *a, const expiry_record *record)
{
    json_t *wal = wal_ranges_to_json(&record->wal), *removing = json_array();
    VEC_EACH (name, &record->removing)
        json_array_append_new(removing, json_text(*name));
    AUTO_JSON json_t *document =
        json_pack("{si so so}", "format", RECORD_FORMAT, "wal", wal, "removing", removing);
    return record_replace(archive_store(a), RECORD_KEY, document, RECORD_INDENTED);
}

void expiry_record_free(expiry_record *record)
{
    wal_ranges_free(&record->wal);
    strings_free(&record->removing);
}
