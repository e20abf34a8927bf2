/*
 * Decides which version each key should have, and copies that version over the key.
 *
 * - A key gets the object that it had at the given time.
 * - A wipe takes a while, and the server archives on meanwhile. So a key that first got an object later, and
 * has lost it, gets that first object back. Otherwise the WAL would have a gap.
 * - A backup's name can be used twice. So its folder is put back as it stood with one version of its
 * sentinel, and never as a mixture.
 * - Findings and the record of expiry that were made later describe the damage, or may be forged, and are
 * hidden. Whatever else was written later stays.
 * - A backup that has been marked permanent since keeps that mark, and a branch that has been begun anew is
 * left alone.
 *
 * The sentinels come back last, so no backup is listed before it is whole. A second run finishes the job.
 */
#include "upkeep/versions/undelete.h"

#include <inttypes.h>
#include <string.h>

#include "archive/lease.h"
#include "archive/lease_record.h"
#include "archive/policy.h"
#include "archive/presence.h"
#include "backup/catalog/permanence.h"
#include "base/progress.h"
#include "base/text.h"
#include "upkeep/versions/histories.h"
#include "upkeep/versions/probe.h"
#include "upkeep/versions/remade_branches.h"

#define COMPARED_PIECE (4 * MIB)

typedef struct {
    const key_history *key;
    const store_version *wanted; /* NULL hides the key */
    bool is_needless;            /* the key has the wanted content already */
} change;

typedef struct {
    archive *now;
    instant when;
    const undelete_request *request;
    undelete_result *result;
    archive_history history;
    instant newest_wal; /* when the last WAL file arrived */
    VEC(change) changes;
    int stage;
    progress *progress;
} undeletion;

static const store_version *wanted_in_backup(const undeletion *u, const key_history *h)
{
    if (h->sentinel && key_at(h->sentinel, u->when))
        return key_at(h, u->when);
    if (u->request->discards_newer)
        return NULL;
    const store_version *sentinel = h->sentinel ? key_first_after(h->sentinel, u->when) : NULL;
    const store_version *with_it = sentinel ? key_at(h, sentinel->modified) : NULL;
    return !with_it || (key_is_metadata(h) && key_now(h)) ? key_now(h) : with_it;
}

static const store_version *wanted_version(const undeletion *u, const key_history *h)
{
    const store_version *then = key_at(h, u->when), *now = key_now(h), *later = key_first_after(h, u->when);
    if (h->role == ROLE_PASSING || key_is_of_branches(h->key, &u->result->remade_branches))
        return now;
    /* A primary that runs now must never be recorded as stopped. */
    if (h->role == ROLE_PRESENCE)
        return now ? now : h->count > 1 && !h->versions[1].is_deletion ? &h->versions[1] : then;
    if (h->role == ROLE_IN_BACKUP)
        return wanted_in_backup(u, h);
    if (then || u->request->discards_newer || h->role == ROLE_VERDICT)
        return then;
    /* The receiver removes tails as their segments become whole, and those are not missed. */
    if (h->role == ROLE_TAIL && !now && h->versions->modified && h->versions->modified < u->newest_wal)
        return NULL;
    bool may_be_rewritten = h->role == ROLE_RECORD || h->role == ROLE_MARKER;
    return now && may_be_rewritten ? now : later;
}

static err *read_piece(store *s, const store_version *version, uint64_t offset, buf *out)
{
    collector piece = {out, COMPARED_PIECE};
    buf_truncate(out, 0);
    return store_read_version(s, version, offset, COMPARED_PIECE, collector_sink(&piece));
}

/* Without the mark, the next expiry would remove a backup that somebody has chosen to keep. */
static err *is_only_marked(const undeletion *u, const change *c, bool *out)
{
    AUTO_JSON json_t *old = NULL;
    AUTO_JSON json_t *new = NULL;
    TRY(version_read_record(u->now, c->wanted, &old));
    TRY(version_read_record(u->now, key_now(c->key), &new));
    if (old && new &&metadata_is_permanent(new)) {
        json_object_set_new(old, "is_permanent", json_true());
        *out = json_equal(old, new);
    }
    return NULL;
}

/* An earlier run's copy is a new version too, and only its content tells it from an intruder's. */
static err *compare_content(void *context, size_t index, void *changes)
{
    store *s = archive_store(((undeletion *)context)->now);
    change *c = (change *)changes + index;
    const store_version *now = key_now(c->key);
    AUTO_BUF buf old = {0}, new = {0};
    c->is_needless = now && c->wanted && now->size == c->wanted->size;
    for (uint64_t offset = 0; c->is_needless && offset < now->size; offset += COMPARED_PIECE) {
        TRY(read_piece(s, c->wanted, offset, &old));
        TRY(read_piece(s, now, offset, &new));
        c->is_needless = old.length == new.length &&memcmp(buf_text(&old), buf_text(&new), old.length) == 0;
    }
    bool may_be_marked = !c->is_needless && now && c->wanted && key_is_metadata(c->key);
    return may_be_marked ? is_only_marked(context, c, &c->is_needless) : NULL;
}

static err *for_each_change(undeletion *u, err *(*run)(void *context, size_t index, void *changes))
{
    return run_for_each(archive_engine(u->now)->size.upload_connections, u->changes.items, u->changes.count,
                        run, u);
}

static void add_up(const undeletion *u)
{
    undelete_result *result = u->result;
    AUTO_STRINGS strings backups = {0};
    VEC_EACH (c, &u->changes) {
        result->hidden += !c->wanted;
        if (!c->wanted || c->is_needless)
            continue;
        ++*(key_now(c->key) ? &result->overwritten : &result->deleted);
        bool steers = c->key->role == ROLE_RECORD || c->key->role == ROLE_MARKER;
        if (steers && (key_now(c->key) || strstr(c->key->key, FILL_HOLD_PREFIX)))
            strings_add(&result->older_records, str_copy(c->key->key));
        result->bytes += c->wanted->size;
        result->wal_files += c->key->role == ROLE_WAL_FILE;
        const key_history *sentinel = c->key->role == ROLE_SENTINEL ? c->key : c->key->sentinel;
        if (sentinel && !strings_contain(&backups, sentinel->key))
            strings_add(&backups, str_copy(sentinel->key));
    }
    result->backups = backups.count;
}

static err *make_plan(undeletion *u)
{
    TRY(archive_history_load(u->now, &u->history));
    if (!u->request->discards_newer)
        TRY(branches_find_remade(u->now, &u->history, u->when, &u->result->remade_branches));
    VEC_EACH (h, &u->history.keys) {
        const store_version *first = h->role == ROLE_WAL_FILE ? key_first_after(h, 0) : NULL;
        u->newest_wal = MAX(u->newest_wal, first ? first->modified : 0);
    }
    VEC_EACH (h, &u->history.keys) {
        const store_version *wanted = wanted_version(u, h);
        if (wanted != key_now(h)) {
            VEC_PUSH(&u->changes, (change){h, wanted});
        } else if (wanted && wanted->modified > u->when && h->role != ROLE_PASSING &&
                   h->role != ROLE_PRESENCE) {
            u->result->newer++;
            if (h->role == ROLE_RECORD || h->role == ROLE_MARKER)
                strings_add(&u->result->newer_records, str_copy(h->key));
        }
    }
    TRY(for_each_change(u, compare_content));
    add_up(u);
    return NULL;
}

enum { STAGE_UNLIST, STAGE_CONTENT, STAGE_MARKER, STAGE_LIST, STAGE_COUNT };

static int stage_of(const change *c)
{
    if (c->key->role == ROLE_SENTINEL)
        return c->wanted ? STAGE_LIST : STAGE_UNLIST;
    return c->key->role == ROLE_MARKER ? STAGE_MARKER : STAGE_CONTENT;
}

static err *apply_change(void *context, size_t index, void *changes)
{
    const undeletion *u = context;
    const change *c = (change *)changes + index;
    if (c->is_needless || stage_of(c) != u->stage)
        return NULL;
    if (!c->wanted)
        return store_remove_one(archive_store(u->now), c->key->key);
    TRY(store_revive_version(archive_store(u->now), c->wanted));
    progress_add(u->progress, c->wanted->size);
    return NULL;
}

static err *plan_and_apply(void *context, const lease *own)
{
    (void)own;
    undeletion *u = context;
    TRY(make_plan(u));
    err *e = NULL;
    u->progress = progress_start("bringing objects back", u->result->bytes);
    for (u->stage = 0; u->stage < STAGE_COUNT && !e; u->stage++)
        e = for_each_change(u, apply_change);
    progress_end(u->progress);
    return err_hint(e, "run it again to finish the job");
}

static err *refuse_bucket(archive *now)
{
    return err_hint(err_new(ERR_INVALID,
                            "the bucket of %s keeps no versions now, so a write could destroy an object",
                            archive_location(now)),
                    "if it did before, turn its versioning on again; --as-of reads it either way");
}

static err *check_bucket(archive *now)
{
    store_protection bucket;
    TRY(store_read_protection(archive_store(now), &bucket));
    return bucket.keeps_versions == BUCKET_NO ? refuse_bucket(now) : NULL;
}

/* Two clusters' WAL files have the same names. */
static err *check_owner(archive *then, const undeletion *u)
{
    cluster_identity old, new = {0};
    TRY(err_wrap(archive_owner(then, &old), "at %s", format_instant(u->when).text));
    err *e = archive_owner(u->now, &new);
    if (err_is(e, ERR_TRANSIENT) || err_is(e, ERR_CANCELLED))
        return e;
    if (!err_succeeded(e) || !old.system_id || !new.system_id || old.system_id == new.system_id ||
        u->request->discards_newer)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT,
                            "%s now belongs to another cluster: its system identifier was %" PRIu64
                            ", and is %" PRIu64,
                            archive_location(then), old.system_id, new.system_id),
                    "copy the old archive elsewhere with `wal-c copy --as-of TIME --to ADDRESS`, or hide the "
                    "new one with --discard-newer");
}

/* Hiding and overwriting can be undone only if versions are kept, which the settings need not tell. */
static err *prove_versions(archive *now)
{
    version_trial trial;
    TRY(versions_try(archive_store(now), &trial));
    if (trial.keeps_versions != BUCKET_UNKNOWN)
        return trial.keeps_versions == BUCKET_YES ? NULL : refuse_bucket(now);
    return err_hint(err_new(ERR_DENIED, "these credentials may not write, delete and list versions in %s",
                            archive_location(now)),
                    "undelete needs the full permissions");
}

/* It would go on archiving after the hidden WAL, and nothing that it stores then could be replayed. */
static err *refuse_live_primary(archive *now)
{
    AUTO_PRESENCES presences running = {0};
    AUTO_PRESENCES presences alive = {0};
    TRY(presences_find_running(now, &(term_book){0}, 0, &running));
    TRY(question_ask(now, AWAIT_FIRST_ANSWER, &running, &alive));
    if (alive.count == 0)
        return NULL;
    AUTO_FREE char *where = server_place_describe(&alive.items->server);
    return err_hint(err_new(ERR_CONFLICT,
                            "a primary is running on %s, and hiding its newer WAL would leave a gap", where),
                    "leave out --discard-newer, or stop that server and restore a new one afterwards");
}

static err *run(archive *then, undeletion *u)
{
    TRY(check_bucket(u->now));
    TRY(check_owner(then, u));
    if (!u->request->confirm)
        return make_plan(u);
    TRY(prove_versions(u->now));
    TRY(u->request->discards_newer ? refuse_live_primary(u->now) : NULL);
    /* An expiry would take a backup that is half back for a failed one's leftovers. */
    lease *held = NULL;
    TRY(lease_acquire_to_remove(u->now, NULL, &held));
    return lease_work_under(held, plan_and_apply, u);
}

err *undelete(archive *then, const undelete_request *request, undelete_result *out)
{
    archive_config present = *archive_settings(then);
    undeletion u = {.when = present.store.as_of, .request = request, .result = out};
    *out = (undelete_result){0};
    if (archive_branch_name(then))
        return err_hint(err_new(ERR_INVALID, "undelete works on the whole archive, with all its branches"),
                        "leave --branch out");
    present.store.as_of = 0;
    TRY(archive_open(&present, &u.now));
    archive_follow_policy_of(u.now, then);
    err *e = run(then, &u);
    VEC_FREE(&u.changes);
    archive_history_free(&u.history);
    archive_close(u.now);
    return e;
}

void undelete_result_free(undelete_result *result)
{
    strings_free(&result->newer_records);
    strings_free(&result->older_records);
    strings_free(&result->remade_branches);
}
