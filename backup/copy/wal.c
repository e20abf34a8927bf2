#include "backup/copy/wal.h"

#include <string.h>

#include "backup/catalog/lease.h"
#include "base/text.h"
#include "wal/expired.h"
#include "wal/tail/objects.h"

#define PARTIAL_FOLDER OWN_FOLDER "partial/"
/* Segments that are uploaded at once arrive in any order. */
#define RECENT_OBJECTS (4 * UPLOAD_AHEAD_WINDOW)

typedef struct {
    store_listing original, copy;
} both_listings;

static void both_listings_free(both_listings *both)
{
    store_listing_free(&both->original);
    store_listing_free(&both->copy);
}
#define AUTO_BOTH __attribute__((cleanup(both_listings_free)))

static err *list_both(const copy_pair *pair, const char *folder, const char *after, both_listings *out)
{
    TRY(store_list(pair->from->store, &(store_query){.prefix = folder, .start_after = after},
                   &out->original));
    return store_list(pair->to->store, &(store_query){.prefix = folder, .start_after = after}, &out->copy);
}

/* With or without a codec's extension. */
static bool parse_key(const char *key, wal_name *out)
{
    const char *file = key + strlen(WAL_FOLDER), *dot = strrchr(file, '.');
    AUTO_FREE char *stem = str_copy_n(file, dot ? (size_t)(dot - file) : 0);
    return wal_name_parse(file, out) || (!text_equal(dot, ".json") && wal_name_parse(stem, out));
}

static bool takes_wal(const wal_copier *c, timeline_id id, lsn position)
{
    return (!c->scope || wal_ranges_hold(&c->scope->wal, id, position)) &&
           !(c->follows && wal_ranges_hold(&c->expired, id, position));
}

static bool takes_file(const wal_copier *c, const wal_name *name)
{
    if (name->kind == WAL_TIMELINE_HISTORY)
        return !c->scope || history_find(&c->scope->timelines, name->timeline);
    return takes_wal(c, name->timeline, wal_name_start(name, c->segment_size));
}

static void add_segment(const wal_copier *c, const char *key, wal_ranges *set)
{
    wal_name name;
    lsn start = parse_key(key, &name) && name.kind == WAL_SEGMENT ? wal_name_start(&name, c->segment_size)
                                                                  : LSN_NEVER;
    if (start != LSN_NEVER)
        wal_ranges_add(set, (wal_range){name.timeline, start, start + c->segment_size});
}

static err *choose_files(const wal_copier *c, const both_listings *wal, bool whole, copy_items *items)
{
    VEC_EACH (object, &wal->original) {
        wal_name name;
        if (!parse_key(object->key, &name) || !takes_file(c, &name))
            continue;
        /* Two promotions give history files of one name and size. */
        if (whole && name.kind == WAL_TIMELINE_HISTORY && store_listing_find(&wal->copy, object->key))
            TRY(copy_compare(&c->pair, object->key));
        TRY(copy_want(&c->pair, object, &wal->copy, items));
    }
    return NULL;
}

/* Adds the segments that the copy then has to `present`. */
static err *copy_files(wal_copier *c, const both_listings *wal, bool whole, wal_ranges *present)
{
    copy_items items = {0};
    err *e = choose_files(c, wal, whole, &items);
    if (!e)
        e = copy_objects(&c->pair, &items,
                         MIN(UPLOAD_AHEAD_WINDOW, c->pair.to->engine->size.upload_connections),
                         whole ? "copying WAL" : NULL);
    VEC_EACH (object, &wal->copy)
        add_segment(c, object->key, present);
    VEC_EACH (item, &items) {
        if (e || item->vanished)
            continue;
        add_segment(c, item->object->key, present);
        c->pair.totals->wal_files++;
    }
    VEC_FREE(&items);
    return e;
}

static err *remove_replaced_tails(const wal_copier *c, const store_listing *tails, const wal_ranges *present)
{
    AUTO_STRINGS strings keys = {0};
    VEC_EACH (object, tails) {
        tail_object tail;
        if (tail_parse_name(object->key + strlen(TAIL_FOLDER), &tail) &&
            wal_ranges_hold(present, tail.timeline, tail.begin))
            strings_add(&keys, str_copy(object->key));
    }
    return store_remove(c->pair.to->store, &keys);
}

static err *copy_tails(wal_copier *c, const both_listings *tails, const wal_ranges *present, bool *vanished)
{
    copy_items items = {0};
    err *e = NULL;
    VEC_EACH (object, &tails->original) {
        tail_object tail;
        if (!e && tail_parse_name(object->key + strlen(TAIL_FOLDER), &tail) &&
            takes_wal(c, tail.timeline, tail.begin) && !wal_ranges_hold(present, tail.timeline, tail.begin))
            e = copy_want(&c->pair, object, &tails->copy, &items);
    }
    if (!e)
        e = copy_objects(&c->pair, &items, c->pair.to->engine->size.upload_connections, NULL);
    VEC_EACH (item, &items)
        *vanished |= item->vanished;
    VEC_FREE(&items);
    return e ? e : remove_replaced_tails(c, &tails->copy, present);
}

static err *copy_partials(wal_copier *c)
{
    AUTO_BOTH both_listings partials = {0};
    copy_items items = {0};
    err *e = list_both(&c->pair, PARTIAL_FOLDER, NULL, &partials);
    VEC_EACH (object, &partials.original)
        e = e ? e : copy_want(&c->pair, object, &partials.copy, &items);
    if (!e)
        e = copy_objects(&c->pair, &items, 1, NULL);
    VEC_FREE(&items);
    return e;
}

static void add_all(wal_ranges *set, const wal_ranges *others)
{
    VEC_EACH (range, others)
        wal_ranges_add(set, *range);
}

/* Leaves in `c->expired` what the copy's record should say, and stores that if `write`. */
static err *amend_record(wal_copier *c, const wal_ranges *intended, const wal_ranges *present, bool write,
                         bool *stale)
{
    expiry_record record;
    AUTO_WAL_RANGES wal_ranges absent = {0};
    err *e = expiry_record_get(c->pair.to, &record);
    add_all(&absent, intended);
    wal_ranges_remove_all(&absent, present);
    wal_ranges_free(&c->expired);
    add_all(&c->expired, &record.wal);
    add_all(&c->expired, &absent);
    /* While it follows, what is recorded and still there is what an expiry has yet to remove. */
    if (!c->follows)
        wal_ranges_remove_all(&c->expired, present);
    *stale = !wal_ranges_equal(&c->expired, &record.wal);
    if (!e && write)
        e = expiry_record_put(c->pair.to, &(expiry_record){c->expired, record.removing});
    expiry_record_free(&record);
    return e;
}

/* A gap that the source has on purpose must not look like a loss in the copy. */
static err *copy_expiry_record(wal_copier *c, const wal_ranges *present)
{
    expiry_record original;
    bool stale = false;
    lease *right = NULL;
    err *e = expiry_record_get(c->pair.from, &original);
    if (c->scope) {
        wal_ranges_free(&original.wal);
        add_all(&original.wal, &c->scope->skipped);
    }
    if (!e)
        e = amend_record(c, &original.wal, present, false, &stale);
    if (!e && stale)
        e = lease_acquire_expiry(c->pair.to, &right);
    if (right)
        e = amend_record(c, &original.wal, present, true, &stale);
    if (right)
        e = err_first(e, lease_release(right));
    lease_free(right);
    expiry_record_free(&original);
    return e;
}

static void note_recent(wal_copier *c, const store_listing *wal)
{
    size_t newest = 0;
    for (size_t i = 1; i < wal->count; i++)
        newest = wal->items[i].modified >= wal->items[newest].modified ? i : newest;
    if (newest >= RECENT_OBJECTS)
        str_replace(&c->recent_after, str_copy(wal->items[newest - RECENT_OBJECTS].key));
}

/* Tails are listed first, so that a segment which replaces them meanwhile is not missed. */
static err *pass(wal_copier *c, bool whole, bool *tails_vanished)
{
    AUTO_BOTH both_listings tails = {0};
    AUTO_BOTH both_listings wal = {0};
    AUTO_WAL_RANGES wal_ranges present = {0};
    bool stale = false;
    if (whole) {
        TRY(amend_record(c, &present, &present, false, &stale));
        str_replace(&c->recent_after, NULL);
    }
    TRY(list_both(&c->pair, TAIL_FOLDER, NULL, &tails));
    TRY(list_both(&c->pair, WAL_FOLDER, c->recent_after, &wal));
    TRY(copy_files(c, &wal, whole, &present));
    TRY(copy_tails(c, &tails, &present, tails_vanished));
    note_recent(c, &wal.original);
    if (whole && !c->scope)
        TRY(copy_partials(c));
    return whole ? copy_expiry_record(c, &present) : NULL;
}

static err *copy_wal(wal_copier *c, bool whole)
{
    bool tails_vanished = false;
    pthread_mutex_lock(&c->lock);
    err *e = pass(c, whole, &tails_vanished);
    if (!e && tails_vanished)
        e = pass(c, false, &tails_vanished);
    pthread_mutex_unlock(&c->lock);
    return e;
}

err *wal_copy_all(wal_copier *c)
{
    return copy_wal(c, true);
}

err *wal_copy_recent(wal_copier *c)
{
    return copy_wal(c, false);
}

bool wal_copier_has_expired(wal_copier *c, timeline_id id, lsn position)
{
    pthread_mutex_lock(&c->lock);
    bool expired = c->follows && wal_ranges_hold(&c->expired, id, position);
    pthread_mutex_unlock(&c->lock);
    return expired;
}

void wal_copier_free(wal_copier *c)
{
    wal_ranges_free(&c->expired);
    free(c->recent_after);
}
