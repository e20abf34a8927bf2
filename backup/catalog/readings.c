#include "backup/catalog/readings.h"

#include "archive/wal_objects.h"
#include "backup/catalog/copies.h"
#include "backup/format/layout.h"
#include "base/log.h"
#include "storage/crypto/key_ids.h"

/* A store that serves reads and takes no writes must not hold a reader up for long. */
#define DAMAGE_SECONDS 15
#define SOUND_SECONDS 2
/* Enough to get past one damaged object. */
#define OBJECTS_TRIED 3
#define PERMISSION_HINT "that takes the right to write and delete under " FINDINGS_FOLDER

static void warn_unless_stored(err *e, const char *what)
{
    log_and_free(LOG_WARNING, err_wrap(err_is(e, ERR_DENIED) ? err_hint(e, PERMISSION_HINT) : e, "%s", what));
}

typedef struct {
    archive *archive;
    const stored_finding *finding;
} placed_finding;

static err *put(void *placed)
{
    return finding_put(((placed_finding *)placed)->archive, ((placed_finding *)placed)->finding);
}

static err *clear(void *placed)
{
    return finding_remove(((placed_finding *)placed)->archive, ((placed_finding *)placed)->finding);
}

/* Damage usually fails the job, so the record is written even if the job has been cancelled. */
static void put_damage(archive *a, const stored_finding *damage)
{
    warn_unless_stored(run_shielded(DAMAGE_SECONDS, put, &(placed_finding){a, damage}),
                       "the damage is not recorded, so other commands will not know of it");
}

static void clear_damage(archive *a, const stored_finding *damage)
{
    warn_unless_stored(run_shielded(DAMAGE_SECONDS, clear, &(placed_finding){a, damage}),
                       "it reads back sound, but stays recorded as damaged");
}

static err *stop_at_first_bytes(void *opened, const void *data, size_t length)
{
    (void)data;
    *(bool *)opened |= length > 0;
    return length > 0 ? err_new(ERR_ENOUGH, "seen enough") : NULL;
}

/* An adopted backup's index may be encrypted with another key than its parts, so its parts are tried. */
bool reading_has_key_for(const backup_info *backup)
{
    AUTO_FREE char *folder = backup_key(backup->name, backup->is_foreign ? PARTS_FOLDER : INDEX_FOLDER);
    AUTO_LISTING store_listing objects = {0};
    archive *a = backup->home;
    bool opened = false;
    err_free(
        store_list(archive_store(a), &(store_query){.prefix = folder, .limit = OBJECTS_TRIED}, &objects));
    VEC_EACH (object, &objects)
        if (!opened && codec_of_key(object->key) != CODEC_NONE)
            err_free(archive_read(a, object->key, archive_form_in(a, codec_of_key(object->key)),
                                  (sink){stop_at_first_bytes, &opened}));
    return opened;
}

typedef enum { NEIGHBOUR_ABSENT, NEIGHBOUR_OPENS, NEIGHBOUR_UNREADABLE } neighbour;

static neighbour try_segment(archive *a, timeline_id id, lsn start, uint32_t size)
{
    bool opened = false;
    err *e = wal_object_read(a, segment_name(id, start, size).text, (sink){stop_at_first_bytes, &opened});
    bool absent = err_is(e, ERR_NOT_FOUND);
    err_free(e);
    return opened ? NEIGHBOUR_OPENS : absent ? NEIGHBOUR_ABSENT : NEIGHBOUR_UNREADABLE;
}

/* OpenPGP and KMS can say so for certain. */
static bool names_another_key(archive *a, const char *name)
{
    err *e = wal_object_read(a, name, (sink){stop_at_first_bytes, &(bool){false}});
    bool is_certain = key_failure_is_certain(e);
    err_free(e);
    return is_certain;
}

bool reading_has_key_for_wal(archive *a, wal_range segment)
{
    uint32_t size = (uint32_t)(segment.end - segment.begin);
    if (size == 0 || names_another_key(a, segment_name(segment.timeline, segment.begin, size).text))
        return false;
    neighbour before = try_segment(a, segment.timeline, segment.begin - size, size),
              after = try_segment(a, segment.timeline, segment.end, size);
    /* The oldest segment may be the last of an earlier key, and the newest the first of a later one. */
    if (before == NEIGHBOUR_ABSENT)
        return after == NEIGHBOUR_OPENS && archive_keys(a)->keys.count == 0;
    if (before == NEIGHBOUR_UNREADABLE || after != NEIGHBOUR_ABSENT)
        return before == NEIGHBOUR_OPENS && after == NEIGHBOUR_OPENS;
    return err_succeeded(archive_check_key(a));
}

/* An expiry removes the sentinel before any other object, and a later backup may take the name. */
static bool has_been_deleted(const backup_info *backup)
{
    AUTO_BACKUP_INFO backup_info now = {0};
    err *e = catalog_get(backup->home, backup->name, &now);
    bool deleted = e ? err_is(e, ERR_NOT_FOUND) : backup_fingerprint(&now) != backup_fingerprint(backup);
    err_free(e);
    return deleted;
}

static stored_finding about(const backup_info *backup, finding_kind kind)
{
    return (stored_finding){kind, backup_fingerprint(backup), .object = backup->name};
}

bool reading_found_damage(const backup_info *backup, const char *problem)
{
    stored_finding damage = about(backup, FOUND_DAMAGED_BACKUP);
    if (has_been_deleted(backup))
        return false;
    damage.problem = (char *)problem;
    put_damage(backup->home, &damage);
    return true;
}

/* If this record is lost, the only cost is that retention reads the backup again. */
static void put_sound(const backup_info *backup, finding_kind kind)
{
    stored_finding sound = about(backup, kind);
    log_and_free(LOG_DEBUG,
                 err_wrap(run_shielded(SOUND_SECONDS, put, &(placed_finding){backup->home, &sound}),
                          "record a clean reading"));
}

void reading_found_sound(const backup_info *backup)
{
    stored_finding damage = about(backup, FOUND_DAMAGED_BACKUP);
    put_sound(backup, FOUND_SOUND_BACKUP);
    if (backup->damage)
        clear_damage(backup->home, &damage);
}

void reading_found_sound_wal(const backup_info *backup)
{
    put_sound(backup, FOUND_SOUND_WAL_OF_BACKUP);
}

err *reading_blame(const catalog *backups, const backup_info *backup, err *e)
{
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND) && !err_is(e, ERR_KEY))
        return e;
    /* Children are deleted before their parents, so if the newest member is still there, all are. */
    if (has_been_deleted(backup)) {
        err_free(e);
        return err_hint(
            err_new(ERR_CONFLICT, "backup %s was deleted while it was being read", backup->name),
            "an expiry ran beside this job; run it again, on a backup that `wal-c backup-list` shows");
    }
    const backup_info *member = copies_failed_member(backups, backup, e);
    if (member && !key_failure_is_certain(e) && (!err_is(e, ERR_KEY) || reading_has_key_for(member)) &&
        reading_found_damage(member, err_message(e)))
        return err_as(ERR_CORRUPT, e);
    return e;
}

static archive *holder_of(archive *a, timeline_id id)
{
    while (archive_inherits(a, id))
        a = archive_parent(a);
    return a;
}

void reading_found_damaged_wal(archive *a, const stored_finding *damage)
{
    put_damage(holder_of(a, damage->wal.timeline), damage);
}

void reading_clears_wal(archive *a, const stored_finding *damage)
{
    clear_damage(holder_of(a, damage->wal.timeline), damage);
}

void reading_replayed(const lineage *model, const backup_info *backup, const history *h, lsn until)
{
    for (const stored_finding *f = lineage_wal_damage(model, h, backup->start, until);
         f && f->wal.end <= until; f = lineage_wal_damage(model, h, f->wal.end, until))
        reading_clears_wal(model->archive, f);
}
