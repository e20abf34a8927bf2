#include "upkeep/versions/histories.h"

#include <string.h>

#include "archive/lease_record.h"
#include "base/text.h"

#define LARGEST_RECORD MIB

static const char *within_branch(const char *key)
{
    const char *slash =
        text_starts_with(key, BRANCH_FOLDER) ? strchr(key + strlen(BRANCH_FOLDER), '/') : NULL;
    return slash ? slash + 1 : key;
}

static key_role role_of(const char *whole)
{
    /* The first that fits. */
    static const struct {
        const char *start;
        key_role role;
    } places[] = {
        {WAL_FOLDER, ROLE_WAL_FILE},
        {BACKUP_FOLDER, ROLE_IN_BACKUP},
        {OWN_FOLDER "tails/", ROLE_TAIL},
        {OWN_FOLDER "archive.json", ROLE_MARKER},
        {OWN_FOLDER "findings/", ROLE_VERDICT},
        {OWN_FOLDER "expired.json", ROLE_VERDICT},
        {FILL_HOLD_PREFIX, ROLE_RECORD},
        {LEASE_FOLDER, ROLE_PASSING},
        {OWN_FOLDER "terms/primary-", ROLE_PRESENCE},
        {OWN_FOLDER "terms/question", ROLE_PASSING},
        {OWN_FOLDER "check-", ROLE_PASSING},
        {OWN_FOLDER "conditional-write-probe", ROLE_PASSING},
    };
    const char *key = within_branch(whole);
    if (text_starts_with(key, BACKUP_FOLDER) && text_ends_with(key, SENTINEL_SUFFIX))
        return ROLE_SENTINEL;
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (text_starts_with(key, places[i].start))
            return places[i].role;
    return ROLE_RECORD;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const key_history *)a)->key, ((const key_history *)b)->key);
}

static const key_history *find_sentinel(const archive_history *all, const char *key)
{
    const char *name = within_branch(key) + strlen(BACKUP_FOLDER);
    AUTO_FREE char *sentinel =
        str_format("%.*s" SENTINEL_SUFFIX, (int)(name + strcspn(name, "/") - key), key);
    return bsearch(&(key_history){sentinel}, all->keys.items, all->keys.count, sizeof(key_history),
                   compare_keys);
}

err *archive_history_load(archive *a, archive_history *out)
{
    static const char *const folders_in_order[] = {BACKUP_FOLDER, OWN_FOLDER, WAL_FOLDER};
    for (size_t i = 0; i < COUNT_OF(folders_in_order); i++)
        TRY(store_list_versions(archive_store(a), &(store_query){.prefix = folders_in_order[i]},
                                &out->versions));
    VEC_EACH (version, &out->versions) {
        if (out->keys.count == 0 || !text_equal(VEC_LAST(&out->keys)->key, version->key))
            VEC_PUSH(&out->keys, (key_history){version->key, role_of(version->key), version});
        VEC_LAST(&out->keys)->count++;
    }
    VEC_EACH (h, &out->keys)
        if (h->role == ROLE_IN_BACKUP)
            h->sentinel = find_sentinel(out, h->key);
    return NULL;
}

void archive_history_free(archive_history *all)
{
    VEC_FREE(&all->keys);
    store_versions_free(&all->versions);
}

bool key_segment(const key_history *h, wal_name *out)
{
    label digits = {""};
    if (text_starts_with(h->key, BACKUP_FOLDER))
        digits = backup_name_segment(h->key + strlen(BACKUP_FOLDER));
    else if (text_starts_with(h->key, WAL_FOLDER))
        digits = label_of("%.*s", SEGMENT_NAME_LENGTH, h->key + strlen(WAL_FOLDER));
    return wal_name_parse(digits.text, out) && out->kind == WAL_SEGMENT;
}

bool key_is_metadata(const key_history *h)
{
    return h->role == ROLE_IN_BACKUP && text_ends_with(h->key, "/metadata.json");
}

err *version_read_record(archive *a, const store_version *version, json_t **out)
{
    AUTO_BUF buf text = {0};
    collector whole = {&text, LARGEST_RECORD};
    if (version->size > LARGEST_RECORD)
        return NULL;
    TRY(store_read_version(archive_store(a), version, 0, STORE_TO_END, collector_sink(&whole)));
    err_free(json_parse(&text, out));
    return NULL;
}

static const store_version *unless_deletion(const store_version *version)
{
    return version->is_deletion ? NULL : version;
}

const store_version *key_at(const key_history *h, instant when)
{
    for (size_t i = 0; i < h->count; i++)
        if (store_version_is_by(&h->versions[i], when))
            return unless_deletion(&h->versions[i]);
    return NULL;
}

const store_version *key_now(const key_history *h)
{
    return unless_deletion(h->versions);
}

const store_version *key_first_after(const key_history *h, instant when)
{
    for (size_t i = h->count; i-- > 0;)
        if (!h->versions[i].is_deletion && h->versions[i].modified > when)
            return &h->versions[i];
    return NULL;
}
