/*
 * A store can create an object only if it is absent, but cannot replace one only if it is unchanged. So each
 * change creates the next number, and whoever loses that race starts again from the winner's record.
 *
 * A record is written under the lock, storage class and encryption that it asks for. A store that lacks one
 * of them therefore refuses the change, instead of the next WAL segment.
 */
#include "archive/policy_records.h"

#include <inttypes.h>
#include <string.h>

#include "archive/lease_record.h"
#include "archive/marker.h"
#include "archive/record.h"
#include "archive/state.h"
#include "base/process.h"
#include "base/text.h"

#define RECORD_LIMIT (256 * KIB)
#define VERSION_DIGITS 10
#define LAST_VERSION UINT64_C(9999999999)
#define MOST_RACES 100

static label record_key(uint64_t version)
{
    return label_of(POLICY_FOLDER "%0*" PRIu64 ".json", VERSION_DIGITS, version);
}

uint64_t policy_version(const json_t *record)
{
    uint64_t version = 0;
    json_member_u64(record, "version", &version);
    return version;
}

instant policy_changed(const json_t *record)
{
    instant when = 0;
    const char *text = json_member_text(record, "changed");
    err_free(parse_instant(text ? text : "", &when));
    return when;
}

err *policy_check_record(const json_t *record)
{
    return policy_version(record) > 0 && json_is_object(policy_entries_of(record))
               ? NULL
               : err_new(ERR_CORRUPT, "a field is missing");
}

static err *read_record(store *main, uint64_t version, json_t **out)
{
    AUTO_JSON json_t *record = NULL;
    TRY(record_get_fresh(main, record_key(version).text, RECORD_LIMIT, &record));
    TRY(policy_check_record(record));
    if (policy_version(record) != version)
        return err_new(ERR_CORRUPT, "it holds another version than its name says");
    *out = json_incref(record);
    return NULL;
}

err *policy_read_newest(store *main, json_t **out)
{
    AUTO_LISTING store_listing listing = {0};
    uint64_t newest = 0;
    *out = NULL;
    TRY(store_list(main, &(store_query){.prefix = POLICY_FOLDER}, &listing));
    VEC_EACH (object, &listing) {
        uint64_t version = strtoull(object->key + strlen(POLICY_FOLDER), NULL, 10);
        if (version <= LAST_VERSION && text_equal(object->key, record_key(version).text))
            newest = MAX(newest, version);
    }
    err *e = newest ? read_record(main, newest, out) : NULL;
    if (err_is(e, ERR_CORRUPT))
        return err_hint(err_wrap(store_name_object(main, record_key(newest).text, e), "the policy"),
                        "remove it with `wal-c st rm %s`, and then set any entry again with `wal-c policy`",
                        record_key(newest).text);
    return err_is(e, ERR_NOT_FOUND) ? err_as(ERR_TRANSIENT, e) : e;
}

static json_t *with_changes(const json_t *record, const json_t *changes)
{
    json_t *next = record ? json_deep_copy(record) : json_pack("{si s{}}", "version", 0, "entries");
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach ((json_t *)changes, name, value) {
        if (json_is_null(value))
            json_object_del(policy_entries_of(next), name);
        else
            json_object_set(policy_entries_of(next), name, value);
    }
    return next;
}

static err *write_record(store *s, const json_t *record)
{
    AUTO_BUF buf text = {0};
    record_print(record, RECORD_INDENTED_WITH_NEWLINE, &text);
    if (text.length > RECORD_LIMIT || policy_version(record) > LAST_VERSION)
        return err_new(ERR_INVALID, "the policy has grown too large");
    return store_create_bytes(s, record_key(policy_version(record)).text, text.data, text.length);
}

static err *create_under_its_own_rules(archive *a, json_t *record)
{
    AUTO_POLICY policy_in_force wanted = policy_resolve(&(host_policy){0}, json_incref(record));
    store_config config = a->config->store;
    policy_configure_store(&wanted, &config.s3);
    AUTO_OBJECT_RULES object_rules checked_for_every_store = {0};
    TRY(object_rules_parse(&config.s3, &checked_for_every_store));
    store *s = NULL;
    TRY(store_open(&config, &s));
    if (store_refuses_overwrites(a->store))
        store_trust_conditional_writes(s);
    err *e = write_record(s, record);
    store_close(s);
    return e;
}

static err *try_change(archive *a, const json_t *published, const json_t *changes, json_t **out)
{
    AUTO_JSON json_t *newest = NULL;
    TRY(policy_read_newest(a->store, &newest));
    /* Starting from an older record would drop rules and locks that the user did not name. */
    const json_t *base = policy_version(published) > policy_version(newest) ? published : newest;
    AUTO_JSON json_t *next = with_changes(base, changes);
    if (base ? json_equal(newest, next) : json_object_size(policy_entries_of(next)) == 0) {
        *out = json_incref(newest);
        return NULL;
    }
    AUTO_FREE char *host = process_host_name();
    json_object_set_new(next, "version", json_u64(policy_version(base) + 1));
    json_object_set_new(next, "changed", json_text(format_instant(archive_now(a)).text));
    json_object_set_new(next, "changed_on", json_text(host));
    TRY(create_under_its_own_rules(a, next));
    *out = json_incref(next);
    return NULL;
}

err *policy_store_changes(archive *a, const json_t *published, const json_t *changes, json_t **out)
{
    *out = NULL;
    TRY(marker_probe_store(a->main->store));
    for (int races = 0;; races++) {
        err *e = try_change(a->main, published, changes, out);
        if (!err_is(e, ERR_CONFLICT) || races == MOST_RACES)
            return err_wrap(e, "store the policy");
        err_free(e);
    }
}
