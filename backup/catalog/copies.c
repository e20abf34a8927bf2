/*
 * Two archives may hold one backup under different keys and codecs, so a reader cannot change over in the
 * middle of an object. It takes a whole chain from one archive. If that fails, the job is planned again on
 * another copy, and keeps the pages that it has written.
 */
#include "backup/catalog/copies.h"

#include "archive/united.h"
#include "archive/wal_objects.h"
#include "backup/format/layout.h"
#include "base/log.h"

typedef struct {
    archive *home;
    finding_list found;
} member_findings;

typedef struct {
    archive *united;
    catalog *backups;
    VEC(member_findings) members;
} loading;

static err *load_member(archive *member, void *argument)
{
    loading *l = argument;
    AUTO_CATALOG catalog own = {0};
    member_findings loaded = {archive_member_home(l->united, member)};
    err *e = catalog_load_with_findings(member, &own, &loaded.found);
    if (e) {
        findings_free(&loaded.found);
        return e;
    }
    VEC_EACH (backup, &own) {
        backup->home = loaded.home;
        VEC_PUSH(l->backups, *backup);
    }
    own.count = 0;
    VEC_PUSH(&l->members, loaded);
    return NULL;
}

typedef struct {
    const loading *loading;
    const stored_finding *damage;
    bool has_sound_copy;
} copy_search;

static err *look_for_sound_copy(archive *member, void *argument)
{
    copy_search *search = argument;
    const wal_range *wal = &search->damage->wal;
    const archive *home = archive_member_home(search->loading->united, member);
    VEC_EACH (loaded, &search->loading->members)
        if (search->has_sound_copy || (loaded->home == home && findings_find(&loaded->found, search->damage)))
            return NULL;
    uint64_t size = wal->end - wal->begin;
    /* Other tails may not cover the same WAL, but trying them costs no more than one failed read. */
    search->has_sound_copy = search->damage->kind == FOUND_DAMAGED_TAILS;
    if (search->has_sound_copy || size < MIB || size > GIB)
        return NULL;
    return wal_object_exists(member, segment_name(wal->timeline, wal->begin, (uint32_t)size).text,
                             &search->has_sound_copy);
}

static err *collect_wal_damage(const loading *l, finding_list *out)
{
    VEC_EACH (loaded, &l->members)
        VEC_EACH (f, &loaded->found) {
            copy_search search = {l, f};
            if (!finding_is_of_wal(f) || findings_find(out, f))
                continue;
            TRY(archive_each_member(l->united, look_for_sound_copy, &search));
            if (!search.has_sound_copy)
                findings_add(out, f);
        }
    return NULL;
}

static bool has_trusted_copy(archive *a, const catalog *backups, const backup_info *backup)
{
    VEC_EACH (other, backups)
        if (other->home != backup->home && text_equal(other->name, backup->name) &&
            other->start == backup->start && !archive_is_passed_over(a, other->home))
            return true;
    return false;
}

/* This does not depend on a finding, which the reader may have had no right to store. */
static void drop_passed_over(archive *a, catalog *backups)
{
    size_t kept = 0;
    VEC_EACH (backup, backups)
        if (archive_is_passed_over(a, backup->home) && has_trusted_copy(a, backups, backup))
            str_replace(&backup->name, NULL);
    VEC_EACH (backup, backups) {
        if (backup->name)
            backups->items[kept++] = *backup;
        else
            backup_info_free(backup);
    }
    backups->count = kept;
}

err *copies_load(archive *united, catalog *out, finding_list *found)
{
    loading l = {united, out};
    err *e = archive_each_member(united, load_member, &l);
    if (!e)
        e = collect_wal_damage(&l, found);
    VEC_EACH (loaded, &l.members)
        findings_free(&loaded->found);
    VEC_FREE(&l.members);
    drop_passed_over(united, out);
    return e;
}

/* Every error about stored content must carry its object's key. One about the local disk has none. */
const backup_info *copies_failed_member(const catalog *backups, const backup_info *backup, const err *e)
{
    for (const backup_info *member = backup; member && err_object(e);
         member = catalog_parent(backups, member)) {
        AUTO_FREE char *folder = backup_key(member->name, "");
        if (text_starts_with(err_object(e), folder))
            return member;
    }
    return NULL;
}

static bool has_other_home(archive *a, const catalog *backups, const archive *home)
{
    VEC_EACH (other, backups)
        if (archive_main(other->home) != archive_main(home) && !archive_is_passed_over(a, other->home))
            return true;
    return false;
}

bool copies_go_on(archive *a, const catalog *backups, const backup_info *backup, const err *e)
{
    const backup_info *failed = archive_has_copies(a) ? copies_failed_member(backups, backup, e) : NULL;
    if (!failed || err_is_full(e))
        return false;
    bool is_unusable = err_is(e, ERR_CORRUPT) || err_is(e, ERR_NOT_FOUND) || err_is(e, ERR_KEY);
    if (is_unusable ? !has_trusted_copy(a, backups, failed)
                    : !has_other_home(a, backups, failed->home) || !archive_note_failure(a, failed->home, e))
        return false;
    archive_pass_over(a, failed->home);
    log_warning("going on from another archive than %s: %s", archive_mirror_name(failed->home),
                err_message(e));
    return true;
}

typedef struct {
    archive *united;
    bool with_metadata;
    backup_listing *rows;
} lister;

static bool is_listed(const backup_listing *rows, const char *name)
{
    VEC_EACH (row, rows)
        if (text_equal(row->name, name))
            return true;
    return false;
}

static err *list_member(archive *member, void *argument)
{
    const lister *l = argument;
    const archive *home = archive_member_home(l->united, member);
    AUTO_BACKUP_LISTING backup_listing own = {0};
    TRY(catalog_list(member, l->with_metadata, &own));
    VEC_EACH (row, &own) {
        if (!archives_share_chains(home, archive_plain(l->united)) && is_listed(l->rows, row->name))
            continue;
        row->storage = archive_mirror_name(home);
        VEC_PUSH(l->rows, *row);
        *row = (listed_backup){0};
    }
    return NULL;
}

err *copies_list(archive *a, bool with_metadata, backup_listing *out)
{
    TRY(archive_load_branch(a));
    TRY(archive_each_member(a, list_member, &(lister){a, with_metadata, out}));
    backup_listing_sort(out);
    return NULL;
}
