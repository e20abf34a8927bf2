#include "upkeep/verify/backup_content.h"

#include <string.h>

#include "backup/catalog/readings.h"
#include "backup/chain/frame_feed.h"
#include "backup/tar_stream/tar_backup.h"
#include "base/text.h"
#include "storage/crypto/key_ids.h"
#include "upkeep/verify/outline_check.h"

/* So that no part waits for its index. */
#define PARTS_AHEAD 8

typedef struct {
    const catalog *backups;
    engine *engine;
    chain members; /* in any order */
    bool *is_open; /* for each, whether it is worth reading */
    task_group group;
    frame_feed *feed;
    progress *bar;
    bool quick;

    pthread_mutex_t lock; /* guards the findings */
    backup_findings *findings;
} verifier;

/* Returns the errors that say nothing about the backup. */
static err *note_outcome(verifier *v, const chain_member *member, err *e)
{
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND) && !err_is(e, ERR_KEY))
        return e;
    bool needs_key =
        key_failure_is_certain(e) || (err_is(e, ERR_KEY) && !reading_has_key_for(member->backup));
    pthread_mutex_lock(&v->lock);
    backup_damages_add(needs_key ? &v->findings->needs_key : &v->findings->damage, member->backup->name,
                       err_message(e));
    pthread_mutex_unlock(&v->lock);
    err_free(e);
    return NULL;
}

static err *check_parent(const verifier *v, const chain_member *member)
{
    const backup_info *backup = member->backup, *parent = catalog_parent(v->backups, backup);
    if (backup->parent && !parent)
        return err_new(ERR_CORRUPT, "it builds on %s, which is not in the archive", backup->parent);
    bool has_seal = backup->has_index && (!parent || parent->has_index);
    if (has_seal ? member->index.parent.hash != (parent ? parent->index.hash : 0)
                 : parent && backup->parent_start && backup->parent_start != parent->start)
        return err_new(ERR_CORRUPT, "it builds on another backup than its sentinel names");
    return NULL;
}

static err *open_member(void *context, size_t number, void *members)
{
    verifier *v = context;
    chain_member *member = (chain_member *)members + number;
    const backup_info *backup = member->backup;
    err *e = backup->has_index ? backup_index_load(backup->home, backup->name, backup->index, &member->index)
                               : NULL;
    if (!e)
        e = note_outcome(v, member, check_parent(v, member));
    if (!e && backup->has_index)
        e = chain_member_check_objects(member);
    v->is_open[number] = !e;
    return note_outcome(v, member, e);
}

static bool is_read_by_frames(const verifier *v, const chain_member *member)
{
    return v->is_open[member - v->members.items] && chain_member_has_frames(member);
}

/* An adopted backup's index lacks the files that a restore leaves out, so the same ones are skipped here. */
static err *check_tars(verifier *v, const chain_member *member, bool quick)
{
    AUTO_TAR_BACKUP tar_backup tars = {0};
    err *e = tar_backup_open(member, &tars);
    tar_backup_make_target(&tars);
    tars.cluster = member->backup->has_index ? &member->index : NULL;
    if (!e && !quick) {
        progress *bar = progress_start("verifying a backup", tars.stored_size);
        e = tar_backup_read(&tars, &(file_visitor){0}, bar);
        progress_end(bar);
    } else if (!e) {
        e = tar_backup_check_size(&tars);
    }
    return note_outcome(v, member, e);
}

static const chain_member *opened_parent(const verifier *v, const chain_member *member)
{
    const backup_info *parent = catalog_parent(v->backups, member->backup);
    VEC_EACH (other, &v->members)
        if (other->backup == parent && v->is_open[other - v->members.items])
            return other;
    return NULL;
}

/*
 * Checks that a member without frames, or on a parent without them, finds in its parent the files that it
 * needs. Damage to either one alone is reported elsewhere.
 */
static err *check_fit(verifier *v, const chain_member *member, bool quick)
{
    const chain_member *parent = opened_parent(v, member);
    if (!parent || (chain_member_has_frames(member) && chain_member_has_frames(parent)))
        return NULL;
    AUTO_TAR_BACKUP tar_backup newer = {0}, older = {0};
    err *e = tar_backup_open(member, &newer);
    if (e || (e = tar_backup_open(parent, &older))) {
        e = err_ignore(ERR_KEY, err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, e)));
    } else {
        tar_backup_make_target(&newer);
        older.cluster = parent->backup->has_index ? &parent->index : NULL;
        e = tar_backup_pass_wants(&newer, &older);
        if (!e && !quick && older.inner_entries)
            e = tar_backup_read(&older, &(file_visitor){0}, NULL);
    }
    return note_outcome(v, member, e);
}

static err *check_frame(void *context, size_t frame, const uint8_t *bytes)
{
    const chain_part *part = context;
    for (index_extent extent = {0}; index_next_extent(&part->index, frame, &extent);)
        TRY(chain_part_check(part, extent.entry, extent.slot, bytes + extent.at, extent.length));
    progress_add(((verifier *)part->attachment)->bar, part->index.frames.items[frame].stored_size);
    return NULL;
}

static err *end_part(void *context, err *outcome)
{
    const chain_part *part = context;
    return note_outcome(part->attachment, part->member, outcome);
}

/* Releases the part. */
static err *order_part(verifier *v, chain_part *part)
{
    err *e = chain_part_wait(part);
    if (e) {
        e = note_outcome(v, part->member, e);
    } else {
        size_t count = part->index.frames.count;
        part->attachment = v;
        e = frame_feed_add(
            v->feed, (frame_order){part, memset(mem_alloc(count), true, count), part, check_frame, end_part});
    }
    chain_part_release(part);
    return e;
}

static void order_all(verifier *v, pool *loaders)
{
    chain_part *ring[PARTS_AHEAD];
    size_t opened = 0, ordered = 0;
    VEC_EACH (member, &v->members) {
        for (size_t number = 0;
             is_read_by_frames(v, member) && number < member->index.parts.count && !cancel_requested();
             number++) {
            if (opened - ordered == PARTS_AHEAD)
                group_fail(&v->group, order_part(v, ring[ordered++ % PARTS_AHEAD]));
            ring[opened++ % PARTS_AHEAD] = chain_part_open(member, number, true, loaders, &v->group);
        }
    }
    while (ordered < opened)
        group_fail(&v->group, order_part(v, ring[ordered++ % PARTS_AHEAD]));
}

static err *read_all(verifier *v)
{
    uint64_t stored = 0;
    VEC_EACH (member, &v->members)
        VEC_EACH (part, &member->index.parts)
            stored += is_read_by_frames(v, member) ? part->stored_size : 0;
    TRY(frame_feed_new(v->engine, &v->group, stored, &v->feed));
    v->bar = progress_start("verifying backups", stored);
    pool *loaders = pool_new(PARTS_AHEAD, 0);
    group_begin(&v->group);
    order_all(v, loaders);
    err *e = group_end(&v->group, frame_feed_flush(v->feed));
    pool_free(loaders);
    progress_end(v->bar);
    frame_feed_free(v->feed);
    return e;
}

static bool has_finding(const backup_damages *list, const backup_info *backup)
{
    VEC_EACH (found, list)
        if (text_equal(found->backup, backup->name))
            return true;
    return false;
}

static err *check_outline(void *context, size_t number, void *members)
{
    verifier *v = context;
    const chain_member *member = (chain_member *)members + number;
    pthread_mutex_lock(&v->lock);
    bool is_settled = has_finding(&v->findings->damage, member->backup) ||
                      has_finding(&v->findings->needs_key, member->backup);
    pthread_mutex_unlock(&v->lock);
    return is_settled ? NULL : note_outcome(v, member, outline_check(v->backups, member));
}

static int compare_damage(const void *a, const void *b)
{
    const backup_damage *left = a, *right = b;
    int order = strcmp(left->backup, right->backup);
    return order ? order : strcmp(left->problem, right->problem);
}

static err *record(void *context, size_t number, void *chosen)
{
    const verifier *v = context;
    const backup_info *backup = ((const backup_info **)chosen)[number];
    /* A missing parent shows in the catalog, and is no fault of this backup's objects. */
    if (backup->parent && !catalog_parent(v->backups, backup))
        return NULL;
    VEC_EACH (found, &v->findings->damage) {
        if (!text_equal(found->backup, backup->name))
            continue;
        if (!text_equal(found->problem, backup->damage))
            reading_found_damage(backup, found->problem);
        return NULL;
    }
    if (has_finding(&v->findings->needs_key, backup))
        return NULL;
    if (!v->quick)
        reading_found_sound(backup);
    return cancel_check();
}

err *verify_backups(const catalog *backups, const backup_chain *chosen, bool quick, backup_findings *out)
{
    *out = (backup_findings){0};
    if (chosen->count == 0)
        return NULL;
    verifier v = {backups, archive_engine(chosen->items[0]->home), .quick = quick,
                  .lock = PTHREAD_MUTEX_INITIALIZER, .findings = out};
    VEC_EACH (backup, chosen)
        VEC_PUSH(&v.members, (chain_member){*backup});
    AUTO_FREE bool *is_open = v.is_open = mem_zeroed(v.members.count, sizeof(bool));
    err *e =
        run_for_each(v.engine->size.download_connections, v.members.items, v.members.count, open_member, &v);
    if (!e && !quick)
        e = read_all(&v);
    for (size_t i = 0; i < v.members.count && !e; i++)
        if (is_open[i] && !chain_member_has_frames(&v.members.items[i]))
            e = check_tars(&v, &v.members.items[i], quick);
    for (size_t i = 0; i < v.members.count && !e; i++)
        if (is_open[i])
            e = check_fit(&v, &v.members.items[i], quick);
    if (!e && !quick)
        e = run_for_each(outline_checks_at_once(v.engine), v.members.items, v.members.count, check_outline,
                         &v);
    chain_free(&v.members);
    VEC_SORT(&out->damage, compare_damage);
    return e ? e : run_for_each(v.engine->size.upload_connections, chosen->items, chosen->count, record, &v);
}

void backup_damages_add(backup_damages *list, const char *backup, const char *problem)
{
    VEC_PUSH(list, (backup_damage){str_copy(backup), str_copy(problem)});
}

static void damages_free(backup_damages *list)
{
    VEC_EACH (damage, list) {
        free(damage->backup);
        free(damage->problem);
    }
    VEC_FREE(list);
}

void backup_findings_free(backup_findings *findings)
{
    damages_free(&findings->damage);
    damages_free(&findings->needs_key);
}
