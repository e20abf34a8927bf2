/*
 * Reads an archive back while other jobs may be changing it.
 *
 * An expiry or an upload in progress can make a sound archive look damaged. So if anything seems wrong, the
 * archive is listed again, and only what is still wrong is reported. An object under a key that is not at
 * hand is neither sound nor damaged.
 */
#include "upkeep/verify/verify.h"

#include "backup/catalog/gaps.h"
#include "base/text.h"
#include "upkeep/verify/continuity.h"
#include "upkeep/verify/read_back.h"

/* How long a hole near the head of a live archive gets to fill. */
#define ARRIVAL_SECONDS 4

typedef struct {
    archive *archive;
    const verify_request *request;
    verify_result *result;
    lineage *model; /* the result's */
    char *name;     /* of the one backup, if any */
    backup_findings sentinels;
    read_back_result read;
    continuity holes;
} verification;

/* The catalog leaves out the backups whose sentinels it cannot read. */
static err *check_sentinels(verification *v)
{
    AUTO_BACKUP_LISTING backup_listing listing = {0};
    TRY(catalog_list(v->archive, false, &listing));
    VEC_EACH (listed, &listing) {
        if (catalog_find(&v->model->backups, listed->name) ||
            (v->request->backup && !text_equal(v->request->backup, listed->name)))
            continue;
        AUTO_BACKUP_INFO backup_info backup = {0};
        err *e = catalog_get(v->archive, listed->name, &backup);
        if (err_is(e, ERR_CORRUPT))
            backup_damages_add(&v->sentinels.damage, listed->name, err_message(e));
        TRY(err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, e)));
    }
    return NULL;
}

static err *read_content(verification *v, const backup_info *only)
{
    const catalog *backups = &v->model->backups;
    backup_chain chosen = {0};
    AUTO_WAL_RANGES wal_ranges scope = {0};
    AUTO_WAL_RANGES wal_ranges missing = {0};
    VEC_EACH (backup, backups)
        if (!only)
            VEC_PUSH(&chosen, backup);
    for (const backup_info *member = only; member; member = catalog_parent(backups, member))
        if (member == only || !v->request->trusts_readings || !member->read_back)
            VEC_PUSH(&chosen, member);
    if (only)
        lineage_backup_wal(v->model, only, &scope, &missing);
    v->result->backups = chosen.count;
    err *e = read_back(v->model, &chosen, only ? &scope : NULL, v->request->quick, &v->read);
    VEC_FREE(&chosen);
    return e;
}

static err *look_for_holes(verification *v)
{
    const backup_info *only = v->name ? catalog_find(&v->model->backups, v->name) : NULL;
    continuity_free(&v->holes);
    if (!v->name)
        TRY(continuity_add_evidence(v->model, &v->read.wal.minimal));
    if (only || !v->name)
        continuity_check(v->model, only, &v->holes);
    return NULL;
}

/* What an expiry has removed meanwhile, or an upload was about to bring, is no damage. */
static err *recheck_doubts(verification *v)
{
    TRY(look_for_holes(v));
    bool doubtful = v->read.members.damage.count > 0 || v->read.wal.is_outdated || v->holes.missing.count > 0;
    for (int waited = 0; doubtful; waited++) {
        if (waited > 0)
            TRY(cancel_sleep(1));
        lineage_free(v->model);
        TRY(lineage_load(v->archive, TIMELINES_WITH_WAL, v->model));
        TRY(look_for_holes(v));
        doubtful = v->holes.may_be_arriving && waited < ARRIVAL_SECONDS;
    }
    return v->name && !catalog_find(&v->model->backups, v->name)
               ? err_new(ERR_CONFLICT, "backup %s has just been deleted", v->name)
               : NULL;
}

static void report_backup(verification *v, const backup_damage *found, strings *names)
{
    VEC_PUSH(&v->result->damage, (damage){str_copy(found->backup), true, str_copy(found->problem)});
    if (!strings_contain(names, found->backup))
        strings_add(names, str_copy(found->backup));
}

/* Takes over `problem`. */
static void report_wal_file(verification *v, label name, char *problem)
{
    char *key = wal_object_key(name.text, archive_likely_codec(v->archive));
    VEC_PUSH(&v->result->damage, (damage){key, false, problem});
}

static void report_holes(verification *v)
{
    uint32_t size = v->model->tree.segment_size;
    VEC_EACH (hole, &v->holes.missing) {
        size_t count = (hole->end - hole->begin) / size;
        const char *cause = wal_ranges_hold(&v->holes.near_head, hole->timeline, hole->begin)
                                ? "; unless an upload was cut short and the server sends it again, it is lost"
                                : "";
        char *problem = count == 1
                            ? str_format("it is missing%s", cause)
                            : str_format("%zu segments are missing, from this one to %s%s", count,
                                         segment_name(hole->timeline, hole->end - 1, size).text, cause);
        report_wal_file(v, segment_name(hole->timeline, hole->begin, size), problem);
        VEC_LAST(&v->result->damage)->missing = *hole;
    }
    VEC_EACH (gap, &v->holes.unreplayable)
        report_wal_file(v, segment_name(gap->range.timeline, gap->range.begin, size),
                        gap_describe(&v->model->tree, gap));
    VEC_EACH (id, &v->holes.without_history)
        report_wal_file(v, history_name(*id),
                        str_copy("it is missing, so no backup of an earlier timeline leads to this one"));
}

static err *report(verification *v)
{
    verify_result *result = v->result;
    AUTO_STRINGS strings backups = {0};
    AUTO_WAL_RANGES wal_ranges wal = {0};
    VEC_EACH (found, &v->sentinels.damage)
        report_backup(v, found, &backups);
    VEC_EACH (found, &v->read.members.damage)
        if (catalog_find(&v->model->backups, found->backup))
            report_backup(v, found, &backups);
    VEC_EACH (found, &v->read.wal.damage) {
        VEC_PUSH(&result->damage, (damage){str_copy(found->key), false, str_copy(found->problem)});
        wal_ranges_add(&wal, found->spoils);
    }
    report_holes(v);
    result->wal_objects = v->read.wal.objects;
    return result->damage.count > 0 ? cost_assess(v->model, &backups, &wal, &v->holes.missing, &result->cost)
                                    : NULL;
}

static err *mention_branches(verification *v)
{
    AUTO_BRANCH_RECORDS branch_records all = {0};
    err *e = branch_records_list(archive_store(archive_main(v->archive)), &all);
    VEC_EACH (record, &all)
        if (text_equal(record->parent, archive_branch_name(v->archive)))
            strings_add(&v->result->unchecked,
                        str_format("what branch %s has added; use --branch %s", record->name, record->name));
    return e;
}

static void mention_known_damage(const verification *v)
{
    size_t count = 0;
    if (!v->request->quick || v->result->damage.count > 0)
        return;
    VEC_EACH (backup, &v->model->backups)
        count += backup->damage != NULL;
    VEC_EACH (f, &v->model->found)
        count += lineage_has_damaged_wal(v->model, f);
    if (count > 0)
        strings_add(
            &v->result->unchecked,
            str_format("the content, in which %zu earlier finding%s of damage stand%s; leave --quick out",
                       count, count == 1 ? "" : "s", count == 1 ? "s" : ""));
}

/* Without its key nothing is known of an object, so the archive can be called neither sound nor damaged. */
static err *mention_missing_key(const verification *v)
{
    const err *locked = v->read.locked;
    if (locked && v->result->damage.count == 0)
        return err_hint(err_new(ERR_KEY, "%s", err_message(locked)),
                        "all else is sound; give earlier keys in WALC_LIBSODIUM_READ_KEYS");
    if (locked)
        strings_add(&v->result->unchecked, str_format("what is under another key: %s", err_message(locked)));
    return NULL;
}

static err *run(verification *v)
{
    const backup_info *only = NULL;
    TRY(lineage_load(v->archive, TIMELINES_WITH_WAL, v->model));
    TRY(archive_check_key(v->archive));
    TRY(check_sentinels(v));
    if (v->request->backup && v->sentinels.damage.count > 0)
        return report(v);
    TRY(v->request->backup ? lineage_find_even_damaged(v->model, v->request->backup, &only)
                           : mention_branches(v));
    v->name = only ? str_copy(only->name) : NULL;
    TRY(read_content(v, only));
    TRY(recheck_doubts(v));
    TRY(report(v));
    mention_known_damage(v);
    return mention_missing_key(v);
}

err *archive_verify(archive *a, const verify_request *request, verify_result *out)
{
    *out = (verify_result){0};
    verification v = {a, request, out, &out->model};
    err *e = run(&v);
    free(v.name);
    read_back_result_free(&v.read);
    backup_findings_free(&v.sentinels);
    continuity_free(&v.holes);
    return err_wrap(e, "verify");
}

err *backup_validate(archive *a, const char *name)
{
    AUTO_VERIFY_RESULT verify_result result = {0};
    TRY(archive_verify(a, &(verify_request){name, .trusts_readings = true}, &result));
    if (result.damage.count == 0)
        return NULL;
    return err_hint(
        err_new(ERR_CORRUPT, "backup %s was stored, but reads back damaged: %s: %s", name,
                result.damage.items[0].object, result.damage.items[0].problem),
        "check the store; then remove it with `wal-c delete target %s --confirm` and take another", name);
}

void verify_result_free(verify_result *result)
{
    VEC_EACH (found, &result->damage) {
        free(found->object);
        free(found->problem);
    }
    VEC_FREE(&result->damage);
    cost_free(&result->cost);
    strings_free(&result->unchecked);
    lineage_free(&result->model);
}
