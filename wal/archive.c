#include "wal/archive.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "postgres/segment.h"
#include "wal/objects.h"

#define MARKER_KEY OWN_FOLDER "archive.json"
#define PROBE_KEY OWN_FOLDER "conditional-write-probe"
#define FORMAT_VERSION 1
#define INFERENCE_OBJECTS 6

err *archive_open(const archive_config *config, archive **out)
{
    bool is_branch = config->branch && *config->branch;
    store *s = NULL;
    if (is_branch)
        TRY(branch_check_name(config->branch));
    keyring keys;
    err *e = keyring_load(&config->encryption, &keys);
    if (e || (e = store_open(&config->store, &s))) {
        keyring_free(&keys);
        return e;
    }
    archive *main = NEW(archive);
    *main = (archive){.store = s,
                      .engine = engine_new(&config->engine),
                      .form = {codec_named(config->compression), (int)config->compression_level, &main->keys},
                      .keys = keys,
                      .likely_codec = codec_named(config->compression),
                      .main = main,
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    *out = is_branch ? archive_open_branch(main, config->branch) : main;
    (*out)->owns_main = is_branch;
    return NULL;
}

void archive_close(archive *a)
{
    if (!a)
        return;
    if (a->parent != a->main)
        archive_close(a->parent);
    if (a->main == a)
        engine_free(a->engine);
    store_close(a->store);
    if (a->owns_main)
        archive_close(a->main);
    keyring_free(&a->keys);
    branch_record_free(&a->branch);
    free(a->branch_name);
    free(a);
}

static err *parse_marker(archive *a, const buf *text)
{
    AUTO_JSON json_t *marker = NULL;
    TRY(json_parse(text, &marker));
    uint64_t format = 0, segment_size = 0;
    if (json_member_u64(marker, "format", &format) && format > FORMAT_VERSION)
        return err_hint(err_new(ERR_INVALID, "the archive has format %" PRIu64 ", and this wal-c knows %d",
                                format, FORMAT_VERSION),
                        "upgrade wal-c");
    if (format == 0 || !json_member_u64(marker, "system_identifier", &a->owner.system_id) ||
        !json_member_u64(marker, "wal_segment_size", &segment_size) || !segment_size_is_valid(segment_size))
        return err_new(ERR_CORRUPT, "a field is missing or impossible");
    a->owner.segment_size = (uint32_t)segment_size;
    const char *key_id = json_member_text(marker, "key_id");
    a->key_id = key_id ? strtoull(key_id, NULL, 16) : 0;
    /* The bucket may have been copied to another kind of store since the probe. */
    if (text_equal(json_member_text(marker, "conditional_writes_on"), store_identity(a->store)))
        store_trust_conditional_writes(a->store);
    a->exists = a->claimed = true;
    return NULL;
}

static err *read_marker(archive *a)
{
    AUTO_BUF buf text = {0};
    TRY(store_get(a->store, MARKER_KEY, MIB, &text));
    return err_wrap(parse_marker(a, &text), "%s/" MARKER_KEY, store_location(a->store));
}

/* Damage to one segment must not close the archive, and neither must a key that only writers need. */
static err *infer_from_wal(archive *a, const char *from)
{
    AUTO_WAL_OBJECTS wal_objects some = {0};
    TRY(wal_objects_list(a, from, INFERENCE_OBJECTS, &some));
    a->exists |= some.count > 0;
    VEC_EACH (object, &some) {
        if (object->name.kind != WAL_SEGMENT || object->codec == CODEC_LZO)
            continue;
        segment_header header;
        err *e = wal_object_header(a, object, &header);
        a->lacks_key = e && (a->lacks_key || err_is(e, ERR_KEY));
        if (!e) {
            a->owner = (cluster_identity){header.system_id, header.segment_size};
            break;
        }
        TRY(err_ignore(ERR_KEY, err_ignore(ERR_CORRUPT, e)));
    }
    return NULL;
}

static err *infer_from_sentinel(archive *a, const char *key)
{
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *sentinel = NULL;
    TRY(store_get(a->store, key, SENTINEL_LIMIT, &text));
    TRY(err_wrap(json_parse_without(&text, SENTINEL_LISTS, &sentinel), "%s", key));
    json_member_u64(sentinel, "SystemIdentifier", &a->owner.system_id);
    return NULL;
}

/* Of an archive that only WAL-G has written. The WAL of its newest backup shows the key in use. */
static err *infer_owner(archive *a)
{
    AUTO_LISTING store_listing listing = {0};
    label newest = {""};
    TRY(store_list(a->store, &(store_query){.prefix = BACKUP_FOLDER, .shallow = true}, &listing));
    VEC_EACH (object, &listing) {
        if (!text_ends_with(object->key, SENTINEL_SUFFIX))
            continue;
        a->exists = true;
        newest = label_of("%.*s", SEGMENT_NAME_LENGTH, strchr(object->key + strlen(BACKUP_FOLDER), '_') + 1);
    }
    TRY(infer_from_wal(a, newest.text));
    if (*newest.text && a->owner.system_id == 0 && !a->lacks_key)
        TRY(infer_from_wal(a, ""));
    for (size_t i = listing.count; i-- > 0 && a->owner.system_id == 0;)
        if (text_ends_with(listing.items[i].key, SENTINEL_SUFFIX))
            TRY(infer_from_sentinel(a, listing.items[i].key));
    return NULL;
}

/* Call with the lock held. */
static err *learn_owner(archive *a)
{
    if (a->exists && clock_elapsed() < a->owner_fresh_until)
        return NULL;
    a->owner = (cluster_identity){0};
    a->exists = a->claimed = a->lacks_key = false;
    a->key_id = 0;
    a->owner_fresh_until = 0;
    TRY(err_ignore(ERR_NOT_FOUND, read_marker(a)));
    if (!a->claimed)
        TRY(infer_owner(a));
    a->owner_fresh_until = clock_elapsed() + OWNER_FRESH_SECONDS;
    return NULL;
}

err *archive_owner(archive *a, cluster_identity *owner)
{
    if (a->branch_name) {
        TRY(archive_owner(a->main, owner));
        return archive_load_branch(a);
    }
    pthread_mutex_lock(&a->lock);
    err *e = learn_owner(a);
    if (!e && !a->exists)
        e = err_hint(err_new(ERR_INVALID, "there is no archive at %s", store_location(a->store)),
                     "check the path for typing mistakes; `wal-c init` starts a new archive");
    *owner = a->owner;
    pthread_mutex_unlock(&a->lock);
    return err_is(e, ERR_NOT_FOUND) ? err_as(ERR_SYSTEM, e) : e;
}

err *archive_check_owner(const archive *a, cluster_identity owner, cluster_identity cluster)
{
    err *e = NULL;
    if (owner.system_id && owner.system_id != cluster.system_id)
        e = err_new(ERR_INVALID,
                    "the archive %s belongs to another cluster: its system identifier is %" PRIu64
                    ", and this cluster's is %" PRIu64,
                    store_location(a->store), owner.system_id, cluster.system_id);
    else if (owner.segment_size && owner.segment_size != cluster.segment_size)
        e = err_new(ERR_INVALID, "the archive %s holds WAL segments of %s, and this cluster's have %s",
                    store_location(a->store), format_size(owner.segment_size).text,
                    format_size(cluster.segment_size).text);
    return err_hint(e, "a cluster made by initdb or pg_upgrade needs an archive of its own: run "
                       "`wal-c init --force --archive NEW_PATH`, then `wal-c backup-push`");
}

static err *write_marker(archive *a, cluster_identity cluster)
{
    bool honoured = false;
    TRY(store_probe_conditional_writes(a->store, PROBE_KEY, &honoured));
    AUTO_JSON json_t *marker =
        json_pack("{si so sI so}", "format", FORMAT_VERSION, "system_identifier", json_u64(cluster.system_id),
                  "wal_segment_size", (json_int_t)cluster.segment_size, "conditional_writes_on",
                  json_text(honoured ? store_identity(a->store) : NULL));
    uint64_t key_id = keyring_writer_id(a->form.keys);
    if (key_id)
        json_object_set_new(marker, "key_id", json_sprintf("%016" PRIx64, key_id));
    AUTO_BUF buf text = {0};
    json_print(marker, 2, &text);
    buf_putc(&text, '\n');
    TRY(a->claimed
            ? store_replace(a->store, MARKER_KEY, text.data, text.length)
            : err_ignore(ERR_CONFLICT, store_create_bytes(a->store, MARKER_KEY, text.data, text.length)));
    /* Another cluster may have won the race. */
    return read_marker(a);
}

/* A forgotten key would store plain text, and a mistyped one WAL that nobody can read. */
static err *check_key(const archive *a)
{
    if (!a->lacks_key && (a->key_id == 0 || keyring_find(a->form.keys, a->key_id)))
        return NULL;
    return err_wrap(keyring_refusal(a->form.keys, a->lacks_key), "the archive %s", store_location(a->store));
}

err *archive_check_key(archive *a)
{
    a = a->main;
    pthread_mutex_lock(&a->lock);
    err *e = learn_owner(a);
    if (!e)
        e = check_key(a);
    pthread_mutex_unlock(&a->lock);
    return e;
}

static err *claim(archive *a, cluster_identity cluster)
{
    TRY(learn_owner(a));
    TRY(archive_check_owner(a, a->owner, cluster));
    TRY(check_key(a));
    if (a->claimed && a->key_id == keyring_writer_id(a->form.keys))
        return NULL;
    TRY(write_marker(a, a->claimed ? a->owner : cluster));
    TRY(check_key(a));
    return archive_check_owner(a, a->owner, cluster);
}

err *archive_claim(archive *a, cluster_identity cluster)
{
    if (a->branch_name) {
        TRY(archive_load_branch(a));
        return archive_claim(a->main, cluster);
    }
    pthread_mutex_lock(&a->lock);
    err *e = claim(a, cluster);
    pthread_mutex_unlock(&a->lock);
    return e;
}

/* NULL if it has none. What it says of the store is left out. */
static err *get_portable_marker(archive *a, json_t **out)
{
    AUTO_BUF buf text = {0};
    err *e = store_get(a->store, MARKER_KEY, MIB, &text);
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    TRY(json_parse(&text, out));
    json_object_del(*out, "conditional_writes_on");
    return NULL;
}

static err *copy_marker(archive *a, archive *original)
{
    AUTO_JSON json_t *marker = NULL;
    AUTO_JSON json_t *earlier = NULL;
    AUTO_BUF buf text = {0};
    bool honoured = false;
    TRY(get_portable_marker(original, &marker));
    TRY(get_portable_marker(a, &earlier));
    if (!marker || json_equal(marker, earlier))
        return NULL;
    TRY(store_probe_conditional_writes(a->store, PROBE_KEY, &honoured));
    json_object_set_new(marker, "conditional_writes_on",
                        json_text(honoured ? store_identity(a->store) : NULL));
    json_print(marker, 2, &text);
    buf_putc(&text, '\n');
    TRY(earlier ? store_replace(a->store, MARKER_KEY, text.data, text.length)
                : err_ignore(ERR_CONFLICT, store_create_bytes(a->store, MARKER_KEY, text.data, text.length)));
    return read_marker(a);
}

static err *check_copy(const archive *a, cluster_identity cluster)
{
    cluster.system_id = cluster.system_id ? cluster.system_id : a->owner.system_id;
    cluster.segment_size = cluster.segment_size ? cluster.segment_size : a->owner.segment_size;
    err *e = archive_check_owner(a, a->owner, cluster);
    err *plain = e ? err_new(ERR_INVALID, "%s", err_message(e)) : NULL;
    err_free(e);
    return err_hint(plain, "copy to a new place");
}

err *archive_claim_as_copy(archive *a, archive *original)
{
    cluster_identity cluster;
    TRY(archive_owner(original, &cluster));
    pthread_mutex_lock(&a->lock);
    a->owner_fresh_until = 0;
    err *e = learn_owner(a);
    if (!e)
        e = check_copy(a, cluster);
    if (!e)
        e = copy_marker(a, original);
    if (!e)
        e = check_copy(a, cluster);
    pthread_mutex_unlock(&a->lock);
    return e;
}
