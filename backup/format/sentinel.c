#include "backup/format/sentinel.h"

#include <inttypes.h>
#include <string.h>

#include "backup/format/layout.h"
#include "base/hash.h"

#define DATE_FORMAT "%Y-%m-%dT%H:%M:%S.%fZ"
/* Readers loop over a backup's WAL segment by segment, so a damaged sentinel must not claim any length. */
#define LONGEST_BACKUP_WAL (65536 * GIB)

uint64_t backup_fingerprint(const backup_info *backup)
{
    AUTO_FREE char *text = str_format("%s %" PRIu64 " %" PRIu64 " %" PRIu64, backup->name, backup->start,
                                      backup->finish, backup->is_foreign ? 0 : backup->index.hash);
    return hash64(text, strlen(text), 0);
}

backup_info backup_info_copy(const backup_info *backup)
{
    backup_info copy = *backup;
    copy.name = str_copy(backup->name);
    copy.host = str_copy(backup->host);
    copy.data_directory = str_copy(backup->data_directory);
    copy.parent = str_copy(backup->parent);
    copy.full = str_copy(backup->full);
    copy.damage = str_copy(backup->damage);
    copy.user_data = json_deep_copy(backup->user_data);
    return copy;
}

void backup_info_free(backup_info *backup)
{
    free(backup->name);
    free(backup->host);
    free(backup->data_directory);
    free(backup->parent);
    free(backup->full);
    free(backup->damage);
    json_decref(backup->user_data);
    *backup = (backup_info){0};
}

char *backup_name(label segment, const char *parent)
{
    return str_format(BACKUP_NAME_PREFIX "%s%s%s", segment.text, parent ? "_D_" : "",
                      parent ? backup_name_segment(parent).text : "");
}

static json_t *json_instant(instant when)
{
    return json_string(format_instant(when).text);
}

static json_t *tablespace_spec(const backup_info *backup, const index_items *tablespaces)
{
    if (tablespaces->count == 0)
        return json_null();
    json_t *spec = json_pack("{so s[]}", "base_prefix", json_text(backup->data_directory), "tablespaces");
    VEC_EACH (tablespace, tablespaces) {
        label oid = label_of("%u", tablespace->oid);
        json_array_append_new(json_object_get(spec, "tablespaces"), json_string(oid.text));
        json_object_set_new(
            spec, oid.text,
            json_pack("{so ss+}", "loc", json_text(tablespace->text), "link", "pg_tblspc/", oid.text));
    }
    return spec;
}

static void encode_seal(json_t *own, const char *object, index_seal seal)
{
    if (seal.size == 0)
        return;
    json_object_set_new(own, label_of("%sSize", object).text, json_u64(seal.size));
    /* As text, so that a tool which rounds large numbers cannot spoil it. */
    json_object_set_new(own, label_of("%sHash", object).text, json_sprintf("%016" PRIx64, seal.hash));
}

static bool decode_seal(const json_t *own, const char *object, index_seal *seal)
{
    const char *hash = json_member_text(own, label_of("%sHash", object).text);
    if (!hash || !json_member_u64(own, label_of("%sSize", object).text, &seal->size))
        return false;
    seal->hash = strtoull(hash, NULL, 16);
    return true;
}

static json_t *own_fields(const backup_info *backup)
{
    json_t *own = json_object();
    json_object_set_new(own, "Format", json_integer(INDEX_FORMAT));
    encode_seal(own, "Index", backup->index);
    encode_seal(own, "List", backup->outline.list);
    encode_seal(own, "Pack", backup->outline.pack);
    if (backup->outline.pack_base > 0)
        json_object_set_new(own, "PackBase", json_u64(backup->outline.pack_base));
    encode_seal(own, "Hot", backup->outline.hot);
    json_object_set_new(own, "FinishTimeline", json_u64(backup->finish_timeline));
    json_object_set_new(own, "FromStandby", json_boolean(backup->from_standby));
    if (backup->unarchived)
        json_object_set_new(own, "Unarchived", json_true());
    if (backup->unsorted)
        json_object_set_new(own, "Unsorted", json_true());
    json_object_set_new(own, "DamagedPages", json_u64(backup->damaged_pages));
    return own;
}

void sentinel_encode(const backup_info *backup, const index_items *tablespaces, buf *out)
{
    AUTO_JSON json_t *sentinel = json_object();
    json_object_set_new(sentinel, "LSN", json_u64(backup->start));
    if (backup->parent) {
        json_object_set_new(sentinel, "DeltaLSN", json_u64(backup->parent_start));
        json_object_set_new(sentinel, "DeltaFrom", json_text(backup->parent));
        json_object_set_new(sentinel, "DeltaFullName", json_text(backup->full));
        json_object_set_new(sentinel, "DeltaCount", json_u64(backup->depth));
    }
    json_object_set_new(sentinel, "PgVersion", json_integer(backup->server_version));
    json_object_set_new(sentinel, "FinishLSN", json_u64(backup->finish));
    json_object_set_new(sentinel, "SystemIdentifier", json_u64(backup->system_id));
    json_object_set_new(sentinel, "UncompressedSize", json_u64(backup->held_size));
    json_object_set_new(sentinel, "CompressedSize", json_u64(backup->stored_size));
    json_object_set_new(sentinel, "DataCatalogSize", json_u64(backup->size));
    json_object_set_new(sentinel, "Spec", tablespace_spec(backup, tablespaces));
    if (backup->user_data)
        json_object_set(sentinel, "UserData", backup->user_data);
    json_object_set_new(sentinel, "Version", json_integer(2));
    json_object_set_new(sentinel, "StartTime", json_instant(backup->start_time));
    json_object_set_new(sentinel, "FinishTime", json_instant(backup->finish_time));
    json_object_set_new(sentinel, "DateFmt", json_string(DATE_FORMAT));
    json_object_set_new(sentinel, "Hostname", json_text(backup->host));
    json_object_set_new(sentinel, "DataDir", json_text(backup->data_directory));
    json_object_set_new(sentinel, "IsPermanent", json_boolean(backup->permanent));
    json_object_set_new(sentinel, "WalC", own_fields(backup));
    json_print(sentinel, 0, out);
}

void metadata_encode(const backup_info *backup, buf *out)
{
    AUTO_JSON json_t *metadata = json_object();
    json_object_set_new(metadata, "start_time", json_instant(backup->start_time));
    json_object_set_new(metadata, "finish_time", json_instant(backup->finish_time));
    json_object_set_new(metadata, "date_fmt", json_string(DATE_FORMAT));
    json_object_set_new(metadata, "hostname", json_text(backup->host));
    json_object_set_new(metadata, "data_dir", json_text(backup->data_directory));
    json_object_set_new(metadata, "pg_version", json_integer(backup->server_version));
    json_object_set_new(metadata, "start_lsn", json_u64(backup->start));
    json_object_set_new(metadata, "finish_lsn", json_u64(backup->finish));
    json_object_set_new(metadata, "is_permanent", json_boolean(backup->permanent));
    json_object_set_new(metadata, "system_identifier", json_u64(backup->system_id));
    json_object_set_new(metadata, "uncompressed_size", json_u64(backup->held_size));
    json_object_set_new(metadata, "compressed_size", json_u64(backup->stored_size));
    if (backup->user_data)
        json_object_set(metadata, "user_data", backup->user_data);
    json_print(metadata, 0, out);
}

static err *decode_own_fields(const json_t *own, backup_info *backup)
{
    uint64_t format = 0, finish_timeline = 0, pack_base = 0;
    if (json_member_u64(own, "Format", &format) && format > INDEX_FORMAT)
        return err_hint(err_new(ERR_INVALID, "it has format %" PRIu64, format), "upgrade wal-c");
    if (!decode_seal(own, "Index", &backup->index) ||
        !json_member_u64(own, "FinishTimeline", &finish_timeline) || backup->finish_time == 0)
        return err_new(ERR_CORRUPT, "a field is missing");
    backup->has_index = true;
    decode_seal(own, "List", &backup->outline.list);
    decode_seal(own, "Pack", &backup->outline.pack);
    decode_seal(own, "Hot", &backup->outline.hot);
    json_member_u64(own, "PackBase", &pack_base);
    backup->outline.pack_base = (unsigned)MIN(pack_base, INT32_MAX);
    backup->finish_timeline = (timeline_id)finish_timeline;
    backup->from_standby = json_is_true(json_object_get(own, "FromStandby"));
    backup->unarchived = json_is_true(json_object_get(own, "Unarchived"));
    backup->unsorted = json_is_true(json_object_get(own, "Unsorted"));
    json_member_u64(own, "DamagedPages", &backup->damaged_pages);
    return NULL;
}

static err *decode_instant(const json_t *sentinel, const char *key, instant *out)
{
    const char *text = json_member_text(sentinel, key);
    return text ? err_as(ERR_CORRUPT, parse_instant(text, out)) : NULL;
}

static void decode_parent(const json_t *sentinel, backup_info *backup)
{
    uint64_t depth = 1;
    backup->parent = str_copy(json_member_text(sentinel, "DeltaFrom"));
    if (!backup->parent)
        return;
    backup->full = str_copy(json_member_text(sentinel, "DeltaFullName"));
    if (!json_member_u64(sentinel, "DeltaLSN", &backup->parent_start))
        json_member_u64(sentinel, "DeltaFromLSN", &backup->parent_start);
    json_member_u64(sentinel, "DeltaCount", &depth);
    backup->depth = (unsigned)CLAMP(depth, 1, INT32_MAX);
}

err *backup_check_span(const backup_info *backup)
{
    if (backup->finish < backup->start || backup->finish > LSN_NEVER - LONGEST_BACKUP_WAL)
        return err_new(ERR_CORRUPT, "it does not say where the backup starts and ends");
    if (backup->finish - backup->start > LONGEST_BACKUP_WAL)
        return err_new(ERR_CORRUPT, "it says that the backup spans more than 64 TiB of WAL");
    return NULL;
}

err *sentinel_decode(const buf *text, backup_info *backup)
{
    AUTO_JSON json_t *sentinel = NULL;
    wal_name first;
    uint64_t version = 0;
    TRY(json_parse_without(text, SENTINEL_LISTS, &sentinel));
    if (!wal_name_parse(backup_name_segment(backup->name).text, &first))
        return err_new(ERR_CORRUPT, "its name holds no WAL segment");
    if (!json_member_u64(sentinel, "LSN", &backup->start) ||
        !json_member_u64(sentinel, "FinishLSN", &backup->finish))
        return err_new(ERR_CORRUPT, "it does not say where the backup starts and ends");
    TRY(backup_check_span(backup));
    backup->timeline = backup->finish_timeline = first.timeline;
    TRY(decode_instant(sentinel, "StartTime", &backup->start_time));
    TRY(decode_instant(sentinel, "FinishTime", &backup->finish_time));
    json_member_u64(sentinel, "SystemIdentifier", &backup->system_id);
    json_member_u64(sentinel, "PgVersion", &version);
    json_member_u64(sentinel, "UncompressedSize", &backup->held_size);
    if (!json_member_u64(sentinel, "DataCatalogSize", &backup->size))
        backup->size = backup->held_size;
    json_member_u64(sentinel, "CompressedSize", &backup->stored_size);
    backup->server_version = (int)MIN(version, INT32_MAX);
    backup->host = str_copy(json_member_text(sentinel, "Hostname"));
    backup->data_directory = str_copy(json_member_text(sentinel, "DataDir"));
    backup->permanent = json_is_true(json_object_get(sentinel, "IsPermanent"));
    backup->user_data = json_incref(json_object_get(sentinel, "UserData"));
    decode_parent(sentinel, backup);
    const json_t *own = json_object_get(sentinel, "WalC");
    backup->is_foreign = backup->from_standby = !own;
    return own ? decode_own_fields(own, backup) : NULL;
}

void metadata_decode(const json_t *metadata, backup_info *backup)
{
    err_free(decode_instant(metadata, "start_time", &backup->start_time));
    err_free(decode_instant(metadata, "finish_time", &backup->finish_time));
    if (!backup->host)
        backup->host = str_copy(json_member_text(metadata, "hostname"));
    if (!backup->data_directory)
        backup->data_directory = str_copy(json_member_text(metadata, "data_dir"));
    if (!backup->size)
        json_member_u64(metadata, "uncompressed_size", &backup->size);
    if (!backup->system_id)
        json_member_u64(metadata, "system_identifier", &backup->system_id);
}

void adoption_encode(const backup_info *backup, buf *out)
{
    AUTO_JSON json_t *seal = own_fields(backup);
    json_object_set_new(seal, "FinishLSN", json_u64(backup->finish));
    json_object_set_new(seal, "FinishTime", json_instant(backup->finish_time));
    json_object_set_new(seal, "CompressedSize", json_u64(backup->stored_size));
    json_print(seal, 0, out);
}

err *adoption_decode(const buf *text, backup_info *backup)
{
    AUTO_JSON json_t *seal = NULL;
    uint64_t finish = 0;
    instant finish_time = 0;
    TRY(json_parse(text, &seal));
    TRY(decode_instant(seal, "FinishTime", &finish_time));
    json_member_u64(seal, "FinishLSN", &finish);
    if (finish != backup->finish || (backup->finish_time && finish_time != backup->finish_time))
        return NULL;
    backup->finish_time = finish_time;
    TRY(decode_own_fields(seal, backup));
    json_member_u64(seal, "CompressedSize", &backup->stored_size);
    return NULL;
}
