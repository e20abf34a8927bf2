#include "upkeep/mirror/difference.h"

#include "archive/mirrors.h"
#include "archive/wal_objects.h"
#include "backup/format/layout.h"
#include "upkeep/copy/backups.h"
#include "wal/objects/expired.h"
#include "wal/objects/tails.h"
#include "wal/timeline/namesakes.h"

#define PARTIAL_FOLDER OWN_FOLDER "partial/"
#define TIMELINES_COMPARED 2

static wal_range segment_at(timeline_id id, lsn position, uint32_t size)
{
    return (wal_range){id, segment_start(position, size), segment_start(position, size) + size};
}

/* Empty for a history file, which has no place in the WAL. */
static wal_range place_of(const wal_name *name, uint32_t size)
{
    lsn start = name->kind == WAL_TIMELINE_HISTORY ? LSN_NEVER : wal_name_start(name, size);
    return start == LSN_NEVER ? (wal_range){0} : segment_at(name->timeline, start, size);
}

static bool parse_tail(const store_object *object, tail_object *out)
{
    return tail_parse_name(object->key + strlen(TAIL_FOLDER), out);
}

static void index_holdings(holdings *h, uint32_t size)
{
    VEC_EACH (object, &h->wal) {
        wal_object file;
        bool is_file = wal_object_parse(object, &file);
        strings_add(&h->files, str_copy(is_file ? file.text.text : object->key + strlen(WAL_FOLDER)));
        if (is_file && file.name.kind == WAL_SEGMENT)
            wal_ranges_add(&h->segments, place_of(&file.name, size));
    }
    strings_sort(&h->files);
    VEC_EACH (range, &h->segments)
        h->lowest = h->lowest ? MIN(h->lowest, range->begin) : range->begin;
    VEC_EACH (object, &h->tails) {
        tail_object tail;
        if (parse_tail(object, &tail))
            wal_ranges_add(&h->tail_bytes, (wal_range){tail.timeline, tail.begin, tail.end});
    }
}

/*
 * Backups are listed before the WAL that they need, and tails before the segments that replace them. What has
 * expired is read last, since an expiry records that before it deletes.
 */
static err *load(archive *a, const char *peer, uint32_t size, holdings *out)
{
    store *s = archive_store(a);
    out->archive = a;
    TRY(backups_list_sentinels(a, &out->sentinels));
    TRY(store_list(s, &(store_query){.prefix = TAIL_FOLDER}, &out->tails));
    TRY(store_list(s, &(store_query){.prefix = WAL_FOLDER}, &out->wal));
    TRY(store_list(s, &(store_query){.prefix = PARTIAL_FOLDER}, &out->others));
    TRY(expiry_record_add_wal(a, &out->expired));
    index_holdings(out, size);
    return settled_record_get(a, peer, &out->record);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool has_file(const holdings *h, const char *name)
{
    return h->files.count > 0 &&
           bsearch(&name, h->files.items, h->files.count, sizeof(char *), compare_names);
}

static bool has_backup(const holdings *h, const char *name)
{
    AUTO_FREE char *key = sentinel_key(name);
    return store_listing_find(&h->sentinels, key) != NULL;
}

/* WAL-G's `delete` records nothing, and always takes the oldest. A peer that cannot be asked has no archive.
 */
static bool does_without(const holdings *to, const holdings *from, wal_range place)
{
    if (place.end == 0)
        return !to->archive;
    if (!to->archive)
        return wal_ranges_hold(&from->record.wal, place.timeline, place.begin);
    bool had_it =
        archive_is_failover(from->archive) || wal_ranges_hold(&to->record.wal, place.timeline, place.begin);
    return wal_ranges_hold(&to->expired, place.timeline, place.begin) || (had_it && place.begin < to->lowest);
}

static void note_age(shortfall *s, const store_object *object)
{
    s->oldest = s->oldest ? MIN(s->oldest, object->modified) : object->modified;
}

static void want(shortfall *s, copy_items *items, const store_object *object, wal_range place)
{
    VEC_PUSH(items, (copy_item){object});
    wal_ranges_add(&s->wal, place);
    s->bytes += object->size;
    note_age(s, object);
}

static void find_files(const holdings *from, const holdings *to, uint32_t size, shortfall *out)
{
    VEC_EACH (object, &from->wal) {
        wal_object file;
        if (wal_object_parse(object, &file) && !has_file(to, file.text.text) &&
            !does_without(to, from, place_of(&file.name, size)))
            want(out, &out->files, object, place_of(&file.name, size));
    }
    /* Each archive's writer has left its own marks, so only those on what is copied count. */
    VEC_EACH (object, &from->wal) {
        const char *name = object->key + strlen(WAL_FOLDER);
        wal_mark mark;
        if (!wal_mark_parse(name, &mark) || has_file(to, name))
            continue;
        wal_range place = place_of(&mark.segment, size);
        if (mark.kind == MARK_MINIMAL ? !does_without(to, from, place)
                                      : wal_ranges_hold(&out->wal, place.timeline, place.begin))
            VEC_PUSH(&out->marks, (copy_item){object});
    }
    VEC_EACH (object, &from->others)
        if (!store_listing_find(&to->others, object->key))
            VEC_PUSH(&out->others, (copy_item){object});
}

/* Tails of the same WAL have different keys, so they are compared by what they cover. */
static void find_tails(const holdings *from, const holdings *to, uint32_t size, shortfall *out)
{
    VEC_EACH (object, &from->tails) {
        tail_object tail;
        if (!parse_tail(object, &tail))
            continue;
        wal_range place = segment_at(tail.timeline, tail.begin, size);
        if (wal_ranges_hold(&from->segments, place.timeline, place.begin) ||
            wal_ranges_hold(&to->segments, place.timeline, place.begin) || does_without(to, from, place))
            continue;
        AUTO_WAL_RANGES wal_ranges uncovered = {0};
        wal_ranges_add(&uncovered, (wal_range){tail.timeline, tail.begin, tail.end});
        wal_ranges_remove_all(&uncovered, &to->tail_bytes);
        if (uncovered.count > 0)
            want(out, &out->tails, object, place);
    }
}

static bool may_be_wanted(const holdings *from, const holdings *to, const char *name, uint32_t size)
{
    wal_name start;
    if (!to->archive)
        return !strings_contain(&from->record.backups, name);
    if (has_backup(to, name) || strings_contain(&to->record.had, name))
        return false;
    return !wal_name_parse(backup_name_segment(name).text, &start) ||
           wal_ranges_hold(&to->segments, start.timeline, wal_name_start(&start, size)) ||
           !does_without(to, from, place_of(&start, size));
}

/* Names sort a parent before its children. A damaged backup is not worth having. */
static err *find_backups(const holdings *from, const holdings *to, uint32_t size, shortfall *out)
{
    VEC_EACH (sentinel, &from->sentinels) {
        AUTO_FREE char *name = sentinel_backup_name(sentinel->key);
        AUTO_BACKUP_INFO backup_info backup = {0};
        if (!name || !may_be_wanted(from, to, name, size))
            continue;
        err *e = to->archive ? catalog_get_with_findings(from->archive, name, &backup) : NULL;
        bool is_orphan =
            backup.parent && !has_backup(to, backup.parent) && !strings_contain(&out->backups, backup.parent);
        if (!e && !backup.damage && !is_orphan) {
            strings_add(&out->backups, str_copy(name));
            note_age(out, sentinel);
        }
        TRY(err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, e)));
    }
    return NULL;
}

/* Expiry in the other must not excuse the loss of what this one has had. */
static void find_expired(const holdings *from, const holdings *to, shortfall *out)
{
    VEC_EACH (range, &from->expired)
        wal_ranges_add(&out->expired, *range);
    wal_ranges_remove_all(&out->expired, &from->segments);
    wal_ranges_remove_all(&out->expired, &to->segments);
    wal_ranges_remove_all(&out->expired, &to->expired);
    wal_ranges_remove_all(&out->expired, &to->record.wal);
}

static err *find_shortfall(archive_difference *d, size_t side)
{
    const holdings *to = &d->sides[side], *from = &d->sides[!side];
    shortfall *out = &d->lacks[side];
    if (to->archive && archive_is_failover(to->archive))
        return NULL;
    find_files(from, to, d->segment_size, out);
    find_tails(from, to, d->segment_size, out);
    if (archive_is_failover(from->archive))
        return NULL;
    if (to->archive && archive_is_mirror(to->archive))
        find_expired(from, to, out);
    return find_backups(from, to, d->segment_size, out);
}

static err *learn_segment_size(archive *a, archive_difference *out)
{
    cluster_identity owner;
    *out = (archive_difference){0};
    TRY(archive_owner(archive_main(a), &owner));
    out->segment_size = owner.segment_size ? owner.segment_size : USUAL_SEGMENT_SIZE;
    return NULL;
}

/* Both sides may have failed over again since, so the newest few that they share are looked at. */
static err *refuse_namesakes(const archive_difference *d)
{
    const holdings *ours = &d->sides[0], *theirs = &d->sides[1];
    for (size_t i = ours->files.count, compared = 0; i-- > 0 && compared < TIMELINES_COMPARED;) {
        wal_name name;
        if (!wal_name_parse(ours->files.items[i], &name) || name.kind != WAL_TIMELINE_HISTORY ||
            !has_file(theirs, ours->files.items[i]))
            continue;
        compared++;
        TRY(namesakes_refuse(ours->archive, theirs->archive, name.timeline, d->segment_size,
                             &ours->record.wal));
    }
    return NULL;
}

err *archive_difference_find(archive *a, archive *b, archive_difference *out)
{
    cluster_identity ours, theirs;
    TRY(learn_segment_size(a, out));
    TRY(archive_owner(a, &ours));
    TRY(archive_owner(b, &theirs));
    if (ours.system_id && theirs.system_id && ours.system_id != theirs.system_id)
        return err_hint(err_new(ERR_INVALID, "%s holds another cluster than %s", archive_location(b),
                                archive_location(a)),
                        "give each cluster's mirror a place of its own with `wal-c policy --mirrors`");
    TRY(load(a, archive_mirror_name(b), out->segment_size, &out->sides[0]));
    TRY(load(b, archive_mirror_name(a), out->segment_size, &out->sides[1]));
    TRY(refuse_namesakes(out));
    TRY(find_shortfall(out, 0));
    return find_shortfall(out, 1);
}

err *archive_difference_recall(archive *a, const char *peer, archive_difference *out)
{
    TRY(learn_segment_size(a, out));
    TRY(load(a, peer, out->segment_size, &out->sides[0]));
    return find_shortfall(out, 1);
}

/* Each timeline counts from its beginning to the last segment of which either has anything. */
static void add_extent(const holdings *h, uint32_t size, wal_ranges *set)
{
    VEC_EACH (object, &h->wal) {
        wal_object file;
        if (wal_object_parse(object, &file))
            wal_ranges_add(set, (wal_range){file.name.timeline, 0, place_of(&file.name, size).end});
    }
    VEC_EACH (range, &h->tail_bytes)
        wal_ranges_add(set, (wal_range){range->timeline, 0, round_up(range->end, size)});
}

static void find_settled_wal(const archive_difference *d, size_t side, wal_ranges *out)
{
    VEC_EACH (range, &d->sides[side].record.wal)
        wal_ranges_add(out, *range);
    for (size_t i = 0; i < 2 && d->sides[1].archive; i++)
        add_extent(&d->sides[i], d->segment_size, out);
    for (size_t i = 0; i < 2; i++) {
        wal_ranges_remove_all(out, &d->lacks[i].wal);
        wal_ranges_remove_all(out, &d->lacks[i].expired);
    }
}

void archive_difference_settled(const archive_difference *d, size_t side, settled_record *out)
{
    const holdings *own = &d->sides[side], *peer = &d->sides[!side];
    *out = (settled_record){0};
    find_settled_wal(d, side, &out->wal);
    VEC_EACH (sentinel, &own->sentinels) {
        AUTO_FREE char *name = sentinel_backup_name(sentinel->key);
        if (name)
            strings_add(&out->had, str_copy(name));
        if (name && !strings_contain(&d->lacks[!side].backups, name))
            strings_add(&out->backups, str_copy(name));
    }
    VEC_EACH (name, &own->record.had)
        if (!has_backup(own, *name) && (!peer->archive || has_backup(peer, *name)))
            strings_add(&out->had, str_copy(*name));
    strings_sort(&out->had);
}

err *archive_difference_record(const archive_difference *d, size_t side, const char *peer)
{
    const holdings *own = &d->sides[side];
    AUTO_SETTLED settled_record now = {0};
    archive_difference_settled(d, side, &now);
    return settled_records_equal(&now, &own->record) ? NULL : settled_record_put(own->archive, peer, &now);
}

static void holdings_free(holdings *h)
{
    store_listing_free(&h->sentinels);
    store_listing_free(&h->tails);
    store_listing_free(&h->wal);
    store_listing_free(&h->others);
    wal_ranges_free(&h->expired);
    settled_record_free(&h->record);
    wal_ranges_free(&h->segments);
    wal_ranges_free(&h->tail_bytes);
    strings_free(&h->files);
}

static void shortfall_free(shortfall *s)
{
    copy_items_free(&s->files);
    copy_items_free(&s->tails);
    copy_items_free(&s->marks);
    copy_items_free(&s->others);
    strings_free(&s->backups);
    wal_ranges_free(&s->wal);
    wal_ranges_free(&s->expired);
}

void archive_difference_free(archive_difference *d)
{
    for (size_t i = 0; i < 2; i++) {
        shortfall_free(&d->lacks[i]);
        holdings_free(&d->sides[i]);
    }
    *d = (archive_difference){0};
}
