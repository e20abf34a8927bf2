#include "archive/branch.h"

#include <string.h>

#include "archive/record.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

#define RECORD_SUFFIX ".json"
#define RECORD_FORMAT 1

bool branch_marks(const branch_record *branch, const char *home, const char *backup)
{
    return text_equal(branch->backup_home, home) && strings_contain(&branch->marked, backup);
}

err *branch_check_name(const char *name)
{
    bool valid = text_consists_of(name, TEXT_ALPHANUMERIC "_-") && *name != '-' && strlen(name) < 64;
    for (const char *at = name; *at; at++)
        valid &= strspn(at, "0123456789ABCDEF") < SEGMENT_NAME_LENGTH;
    if (valid)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "\"%s\" cannot name a branch", name),
        "use up to 63 letters, digits, hyphens and underscores, that do not look like a WAL segment");
}

static char *record_key(const char *name, bool is_confined)
{
    return str_format(BRANCH_FOLDER "%s%s", name, is_confined ? "/" CONFINED_RECORD_KEY : RECORD_SUFFIX);
}

static err *decode_span(const json_t *span, history *inherited)
{
    uint64_t timeline = 0;
    const char *text = json_member_text(span, "until");
    lsn end = 0, begin = inherited->count ? VEC_LAST(inherited)->end : 0;
    TRY(err_as(ERR_CORRUPT, parse_lsn(text ? text : "", &end)));
    if (!json_member_u64(span, "timeline", &timeline) || timeline >= UINT32_MAX ||
        timeline <= (inherited->count ? history_timeline(inherited) : 0) || end < begin)
        return err_new(ERR_CORRUPT, "its timelines are out of order");
    VEC_PUSH(inherited, (history_span){(timeline_id)timeline, begin, end});
    return NULL;
}

static err *decode(const json_t *record, branch_record *out)
{
    uint64_t format = 0;
    if (json_member_u64(record, "format", &format) && format > RECORD_FORMAT)
        return err_hint(err_new(ERR_INVALID, "it has a newer format"), "upgrade wal-c");
    const json_t *spans = json_object_get(record, "inherits");
    const char *created = json_member_text(record, "created");
    out->parent = str_copy(json_member_text(record, "parent"));
    out->backup = str_copy(json_member_text(record, "backup"));
    out->backup_home = str_copy(json_member_text(record, "backup_home"));
    /* Its maker could mark nothing, and must not get anybody else to take a mark off. */
    const json_t *marked = out->is_confined ? NULL : json_object_get(record, "marked");
    for (size_t i = 0; i < json_array_size(marked); i++)
        if (json_is_string(json_array_get(marked, i)))
            strings_add(&out->marked, str_copy(json_string_value(json_array_get(marked, i))));
    if (json_array_size(spans) == 0 || !out->backup || !created)
        return err_new(ERR_CORRUPT, "a field is missing");
    if (out->parent)
        TRY(branch_check_name(out->parent));
    if (out->backup_home)
        TRY(branch_check_name(out->backup_home));
    for (size_t i = 0; i < json_array_size(spans); i++)
        TRY(decode_span(json_array_get(spans, i), &out->inherited));
    const char *expires = json_member_text(record, "expires"),
               *opens_at = json_member_text(record, "opens_at");
    out->has_script = json_is_true(json_object_get(record, "after_start"));
    TRY(expires ? parse_instant(expires, &out->expires) : NULL);
    TRY(opens_at ? err_as(ERR_CORRUPT, parse_lsn(opens_at, &out->opens_at)) : NULL);
    return parse_instant(created, &out->created);
}

static err *get(store *main, const char *name, bool is_confined, branch_record *out)
{
    AUTO_FREE char *key = record_key(name, is_confined);
    AUTO_JSON json_t *record = NULL;
    *out = (branch_record){.name = str_copy(name), .is_confined = is_confined};
    TRY(record_get(main, key, JSON_MOST_BYTES, &record));
    return store_name_object(main, key, decode(record, out));
}

err *branch_record_get(store *main, const char *name, branch_record *out)
{
    err *e = get(main, name, false, out);
    if (!err_is(e, ERR_NOT_FOUND))
        return e;
    err_free(e);
    branch_record_free(out);
    return get(main, name, true, out);
}

static err *add_listed(store *main, const store_listing *listing, const char *key, branch_records *out)
{
    const char *file = key + strlen(BRANCH_FOLDER);
    bool is_folder = text_ends_with(file, "/");
    if (!is_folder && !text_ends_with(file, RECORD_SUFFIX))
        return NULL;
    AUTO_FREE char *name = str_copy_n(file, strlen(file) - strlen(is_folder ? "/" : RECORD_SUFFIX));
    AUTO_FREE char *beside = record_key(name, false);
    if (is_folder && store_listing_find(listing, beside))
        return NULL;
    if (!err_succeeded(branch_check_name(name))) {
        if (!is_folder)
            log_warning("ignoring %s/%s, which no branch can be named after", store_location(main), key);
        return NULL;
    }
    branch_record branch;
    err *e = get(main, name, is_folder, &branch);
    if (e)
        branch_record_free(&branch);
    else
        VEC_PUSH(out, branch);
    return err_ignore(ERR_NOT_FOUND, e);
}

err *branch_records_list(store *main, branch_records *out)
{
    AUTO_LISTING store_listing listing = {0};
    TRY(store_list(main, &(store_query){.prefix = BRANCH_FOLDER, .shallow = true}, &listing));
    VEC_EACH (object, &listing)
        TRY(add_listed(main, &listing, object->key, out));
    return NULL;
}

static err *put(store *main, const branch_record *branch, bool replace)
{
    AUTO_FREE char *key = record_key(branch->name, branch->is_confined);
    json_t *spans = json_array(), *marked = json_array();
    VEC_EACH (name, &branch->marked)
        json_array_append_new(marked, json_text(*name));
    VEC_EACH (span, &branch->inherited)
        json_array_append_new(spans, json_pack("{sI ss}", "timeline", (json_int_t)span->timeline, "until",
                                               format_lsn(span->end).text));
    AUTO_JSON json_t *record = json_pack(
        "{si so so so so so ss}", "format", RECORD_FORMAT, "parent", json_text(branch->parent), "inherits",
        spans, "backup", json_text(branch->backup), "backup_home", json_text(branch->backup_home), "marked",
        marked, "created", format_instant(branch->created).text);
    if (branch->expires)
        json_object_set_new(record, "expires", json_string(format_instant(branch->expires).text));
    if (branch->has_script)
        json_object_set_new(record, "after_start", json_true());
    if (branch->opens_at)
        json_object_set_new(record, "opens_at", json_string(format_lsn(branch->opens_at).text));
    return (replace ? record_replace : record_create)(main, key, record, RECORD_INDENTED);
}

/* Two makers of one name may write in different places. Each looks after writing, so at most one stays. */
err *branch_record_create(store *main, const branch_record *branch)
{
    AUTO_FREE char *other_place = record_key(branch->name, !branch->is_confined);
    bool is_taken = false;
    TRY(put(main, branch, false));
    TRY(store_exists(main, other_place, &is_taken));
    if (!is_taken)
        return NULL;
    TRY(branch_record_remove(main, branch));
    return err_new(ERR_CONFLICT, "%s/%s exists", store_location(main), other_place);
}

err *branch_record_replace(store *main, const branch_record *branch)
{
    return put(main, branch, true);
}

err *branch_record_remove(store *main, const branch_record *branch)
{
    AUTO_FREE char *key = record_key(branch->name, branch->is_confined);
    return store_remove_one(main, key);
}

void branch_record_free(branch_record *branch)
{
    free(branch->name);
    free(branch->parent);
    free(branch->backup);
    free(branch->backup_home);
    strings_free(&branch->marked);
    history_free(&branch->inherited);
    *branch = (branch_record){0};
}

void branch_records_free(branch_records *branches)
{
    VEC_EACH (branch, branches)
        branch_record_free(branch);
    VEC_FREE(branches);
}
