#include "archive/findings.h"

#include <inttypes.h>
#include <string.h>

#include "archive/record.h"
#include "archive/state.h"
#include "archive/united.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"

#define RECORD_LIMIT (64 * KIB)
#define PROBLEM_LIMIT 4000
/* Only so many records are read for their explanation, since thousands would slow down every command. */
#define MOST_EXPLAINED 32

static const char *const kind_names[] = {"damaged-backup", "damaged-segment", "damaged-tails", "sound-backup",
                                         "sound-wal"};

char *finding_key(const stored_finding *f)
{
    if (!finding_is_of_wal(f))
        return str_format(FINDINGS_FOLDER "%s-%016" PRIx64 ".json", kind_names[f->kind], f->backup);
    return str_format(FINDINGS_FOLDER "%s-%08X-%016" PRIX64 "-%016" PRIX64 ".json", kind_names[f->kind],
                      f->wal.timeline, f->wal.begin, f->wal.end);
}

/* Moves past a dash and the number after it, or stays where there is no dash. */
static uint64_t next_number(const char **cursor)
{
    char *end = NULL;
    if (**cursor != '-')
        return 0;
    uint64_t number = strtoull(*cursor + 1, &end, 16);
    *cursor = end;
    return number;
}

bool finding_parse_key(const char *key, stored_finding *out)
{
    if (!text_starts_with(key, FINDINGS_FOLDER))
        return false;
    for (size_t kind = 0; kind < COUNT_OF(kind_names); kind++) {
        const char *cursor = key + strlen(FINDINGS_FOLDER);
        if (!text_starts_with(cursor, kind_names[kind]))
            continue;
        cursor += strlen(kind_names[kind]);
        *out = (stored_finding){.kind = (finding_kind)kind};
        if (finding_is_of_wal(out)) {
            out->wal.timeline = (timeline_id)next_number(&cursor);
            out->wal.begin = next_number(&cursor);
            out->wal.end = next_number(&cursor);
        } else {
            out->backup = next_number(&cursor);
        }
        AUTO_FREE char *again = finding_key(out);
        return text_equal(again, key) && (!finding_is_of_wal(out) || out->wal.begin < out->wal.end);
    }
    return false;
}

static int compare_findings(const void *a, const void *b)
{
    const stored_finding *left = a, *right = b;
    uint64_t ours[] = {left->kind, left->backup, left->wal.timeline, left->wal.begin};
    uint64_t theirs[] = {right->kind, right->backup, right->wal.timeline, right->wal.begin};
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        if (ours[i] != theirs[i])
            return ours[i] < theirs[i] ? -1 : 1;
    return 0;
}

/* The key alone is the finding, so a record that has gone or cannot be parsed only lacks its explanation. */
static err *explain(void *a, size_t index, void *items)
{
    stored_finding *f = (stored_finding *)items + index;
    AUTO_FREE char *key = finding_key(f);
    AUTO_JSON json_t *record = NULL;
    err *e = record_get(((archive *)a)->store, key, RECORD_LIMIT, &record);
    TRY(err_ignore(ERR_CORRUPT, err_ignore(ERR_NOT_FOUND, e)));
    f->object = str_copy(json_member_text(record, "object"));
    f->problem = str_copy(json_member_text(record, "problem"));
    return NULL;
}

static void explain_briefly(stored_finding *f)
{
    if (!f->object)
        f->object = finding_is_of_wal(f) ? str_format("the WAL of timeline %u from %s", f->wal.timeline,
                                                      format_lsn(f->wal.begin).text)
                                         : str_copy("a backup");
    if (!f->problem)
        f->problem = str_copy("it did not read back sound");
}

err *findings_load(archive *a, finding_list *out)
{
    AUTO_LISTING store_listing objects = {0};
    size_t damaged = 0;
    *out = (finding_list){0};
    TRY(store_list(a->store, &(store_query){.prefix = FINDINGS_FOLDER}, &objects));
    VEC_EACH (object, &objects) {
        stored_finding f;
        if (!finding_parse_key(object->key, &f))
            continue;
        f.recorded = object->modified;
        damaged += finding_is_damage(&f);
        VEC_PUSH(out, f);
    }
    VEC_SORT(out, compare_findings);
    TRY(run_for_each(a->engine->size.download_connections, out->items, MIN(damaged, MOST_EXPLAINED), explain,
                     a));
    for (size_t i = 0; i < damaged; i++)
        explain_briefly(&out->items[i]);
    return NULL;
}

const stored_finding *findings_find(const finding_list *all, const stored_finding *like)
{
    return all->count ? bsearch(like, all->items, all->count, sizeof *like, compare_findings) : NULL;
}

void findings_add(finding_list *all, const stored_finding *f)
{
    stored_finding copy = *f;
    size_t place = all->count;
    copy.object = str_copy(f->object);
    copy.problem = str_copy(f->problem);
    VEC_PUSH(all, copy);
    for (; place > 0 && compare_findings(&all->items[place - 1], &copy) > 0; place--)
        all->items[place] = all->items[place - 1];
    all->items[place] = copy;
}

void findings_free(finding_list *all)
{
    VEC_EACH (f, all) {
        free(f->object);
        free(f->problem);
    }
    VEC_FREE(all);
}

err *finding_put(archive *a, const stored_finding *f)
{
    if (archive_has_copies(a))
        return NULL;
    AUTO_FREE char *key = finding_key(f);
    AUTO_FREE char *host = process_host_name();
    AUTO_FREE char *problem = f->problem ? str_format("%.*s", PROBLEM_LIMIT, f->problem) : NULL;
    AUTO_JSON json_t *record =
        json_pack("{so so so ss}", "object", json_text(f->object), "problem", json_text(problem), "host",
                  json_text(host), "time", format_instant(clock_now()).text);
    return record_replace(a->store, key, record, RECORD_INDENTED);
}

err *finding_remove(archive *a, const stored_finding *f)
{
    AUTO_FREE char *key = finding_key(f);
    return archive_has_copies(a) ? NULL : store_remove_one(a->store, key);
}
