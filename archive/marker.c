#include "archive/marker.h"

#include <inttypes.h>

#include "archive/policy.h"
#include "base/json.h"
#include "base/text.h"

#define PROBE_KEY OWN_FOLDER "conditional-write-probe"
#define FORMAT_VERSION 1
#define MEMBER_KEYS "member_key_ids"
#define EARLIER_KEYS "earlier_key_ids"
/* The member that names the store which passed the probe, or is null. */
#define PROBED_STORE "conditional_writes_on"

/* Returns how many there are. */
static size_t decode_ids(const json_t *list, uint64_t *ids, size_t most)
{
    size_t count = 0;
    for (size_t i = 0; i < MIN(json_array_size(list), most); i++) {
        const char *id = json_string_value(json_array_get(list, i));
        if (id)
            ids[count++] = strtoull(id, NULL, 16);
    }
    return count;
}

static void encode_ids(json_t *document, const char *name, const uint64_t *ids, size_t count)
{
    if (count == 0)
        return;
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_sprintf("%016" PRIx64, ids[i]));
    json_object_set_new(document, name, list);
}

static err *decode(store *s, const json_t *document, archive_marker *out)
{
    uint64_t format = 0, system_id = 0, segment_size = 0;
    if (json_member_u64(document, "format", &format) && format > FORMAT_VERSION)
        return err_hint(err_new(ERR_INVALID, "the archive has format %" PRIu64 ", and this wal-c knows %d",
                                format, FORMAT_VERSION),
                        "upgrade wal-c");
    if (format == 0 || !json_member_u64(document, "system_identifier", &system_id) ||
        !json_member_u64(document, "wal_segment_size", &segment_size) || !segment_size_is_valid(segment_size))
        return err_new(ERR_CORRUPT, "a field is missing or impossible");
    const char *key_id = json_member_text(document, "key_id");
    *out = (archive_marker){{system_id, (uint32_t)segment_size}, key_id ? strtoull(key_id, NULL, 16) : 0};
    out->earlier.count =
        decode_ids(json_object_get(document, EARLIER_KEYS), out->earlier.ids, COUNT_OF(out->earlier.ids));
    out->members.count =
        decode_ids(json_object_get(document, MEMBER_KEYS), out->members.ids, COUNT_OF(out->members.ids));
    out->policy = json_incref(json_object_get(document, MARKER_POLICY));
    /* The bucket may have been copied to another kind of store since the probe. */
    if (text_equal(json_member_text(document, PROBED_STORE), store_identity(s)))
        store_trust_conditional_writes(s);
    return NULL;
}

err *marker_read(store *s, archive_marker *out)
{
    AUTO_JSON json_t *document = NULL;
    *out = (archive_marker){0};
    TRY(record_get(s, MARKER_KEY, MARKER_LIMIT, &document));
    return store_name_object(s, MARKER_KEY, decode(s, document, out));
}

err *marker_probe_store(store *s)
{
    bool honoured = false;
    TRY(store_refuses_overwrites(s) ? NULL : store_probe_conditional_writes(s, PROBE_KEY, &honoured));
    if (honoured)
        store_trust_conditional_writes(s);
    return NULL;
}

static err *probe_and_store(store *s, json_t *document, bool replace)
{
    bool honoured = false;
    TRY(store_probe_conditional_writes(s, PROBE_KEY, &honoured));
    json_object_set_new(document, PROBED_STORE, json_text(honoured ? store_identity(s) : NULL));
    return replace ? record_replace(s, MARKER_KEY, document, MARKER_LAYOUT)
                   : err_ignore(ERR_CONFLICT, record_create(s, MARKER_KEY, document, MARKER_LAYOUT));
}

err *marker_write(store *s, const archive_marker *marker, bool replace)
{
    AUTO_JSON json_t *document = json_pack("{si so sI sn}", "format", FORMAT_VERSION, "system_identifier",
                                           json_u64(marker->owner.system_id), "wal_segment_size",
                                           (json_int_t)marker->owner.segment_size, PROBED_STORE);
    if (marker->key_id)
        json_object_set_new(document, "key_id", json_sprintf("%016" PRIx64, marker->key_id));
    encode_ids(document, MEMBER_KEYS, marker->members.ids, marker->members.count);
    encode_ids(document, EARLIER_KEYS, marker->earlier.ids, marker->earlier.count);
    if (marker->policy)
        json_object_set(document, MARKER_POLICY, marker->policy);
    return probe_and_store(s, document, replace);
}

/* NULL if it has none. What it says of the store is left out, and members unknown to us are kept. */
static err *get_portable(store *s, json_t **out)
{
    TRY(err_ignore(ERR_NOT_FOUND, record_get(s, MARKER_KEY, MARKER_LIMIT, out)));
    json_object_del(*out, PROBED_STORE);
    return NULL;
}

err *marker_copy(store *from, store *to, json_t *own_policy, bool *written)
{
    AUTO_JSON json_t *document = NULL;
    AUTO_JSON json_t *earlier = NULL;
    TRY(get_portable(from, &document));
    TRY(get_portable(to, &earlier));
    json_object_del(document, MARKER_POLICY);
    if (own_policy)
        json_object_set(document, MARKER_POLICY, own_policy);
    *written = document && !json_equal(document, earlier);
    return *written ? probe_and_store(to, document, earlier != NULL) : NULL;
}
