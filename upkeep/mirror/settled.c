#include "upkeep/mirror/settled.h"

#include "archive/mirror_record.h"
#include "archive/record.h"
#include "base/log.h"
#include "base/text.h"
#include "wal/objects/range_json.h"

static char *key_for(const char *peer)
{
    return str_format(MIRRORS_FOLDER "%s.json", peer);
}

static void read_names(const json_t *list, strings *out)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_string(json_array_get(list, i)))
            strings_add(out, str_copy(json_string_value(json_array_get(list, i))));
}

static json_t *write_names(const strings *names)
{
    json_t *list = json_array();
    VEC_EACH (name, names)
        json_array_append_new(list, json_text(*name));
    return list;
}

static json_t *encode(const settled_record *record)
{
    return json_pack("{so so so}", "wal", wal_ranges_to_json(&record->wal), "backups",
                     write_names(&record->backups), "had", write_names(&record->had));
}

err *settled_record_decode(const json_t *record, settled_record *out)
{
    read_names(json_object_get(record, "backups"), &out->backups);
    read_names(json_object_get(record, "had"), &out->had);
    return wal_ranges_from_json(json_object_get(record, "wal"), &out->wal);
}

err *settled_record_get(archive *a, const char *peer, settled_record *out)
{
    AUTO_FREE char *key = key_for(peer);
    AUTO_JSON json_t *record = NULL;
    *out = (settled_record){0};
    err *e = record_get_fresh(archive_store(a), key, JSON_MOST_BYTES, &record);
    if (!e)
        e = store_name_object(archive_store(a), key, settled_record_decode(record, out));
    if (!err_is(e, ERR_CORRUPT))
        return err_ignore(ERR_NOT_FOUND, e);
    log_and_free(LOG_WARNING, e);
    settled_record_free(out);
    return NULL;
}

err *settled_record_put(archive *a, const char *peer, const settled_record *record)
{
    AUTO_FREE char *key = key_for(peer);
    AUTO_JSON json_t *document = encode(record);
    return err_hint(record_replace(archive_store(a), key, document, RECORD_INDENTED),
                    "these credentials must be allowed to write " MIRRORS_FOLDER "*");
}

bool settled_records_equal(const settled_record *a, const settled_record *b)
{
    AUTO_JSON json_t *left = encode(a), *right = encode(b);
    return json_equal(left, right);
}

void settled_record_free(settled_record *record)
{
    wal_ranges_free(&record->wal);
    strings_free(&record->backups);
    strings_free(&record->had);
}
