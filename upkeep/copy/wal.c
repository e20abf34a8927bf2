#include "upkeep/copy/wal.h"

#include <string.h>

#include "archive/hold.h"
#include "archive/lease.h"
#include "archive/wal_marks.h"
#include "backup/catalog/readings.h"
#include "upkeep/copy/mend_wal.h"
#include "upkeep/copy/terms.h"
#include "wal/objects/expired.h"
#include "wal/objects/stamp.h"
#include "wal/objects/tails.h"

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
    TRY(store_list(archive_store(pair->from), &(store_query){.prefix = folder, .start_after = after},
                   &out->original));
    return store_list(archive_store(pair->to), &(store_query){.prefix = folder, .start_after = after},
                      &out->copy);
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
    return takes_wal(c, name->timeline, wal_name_start(name, c->rules.segment_size));
}

static void add_segment(const wal_copier *c, const char *key, wal_ranges *set)
{
    wal_name name;
    lsn start = content_wal_name(key, &name) && name.kind == WAL_SEGMENT
                    ? wal_name_start(&name, c->rules.segment_size)
                    : LSN_NEVER;
    if (start != LSN_NEVER)
        wal_ranges_add(set, (wal_range){name.timeline, start, start + c->rules.segment_size});
}

typedef struct {
    copy_items items;
    doubted_objects doubted;
    instant clock_lead; /* of the source's store over the copy's */
} selection;

static void selection_free(selection *s)
{
    copy_items_free(&s->items);
    VEC_FREE(&s->doubted);
}
#define AUTO_SELECTION __attribute__((cleanup(selection_free)))

static selection selection_new(const wal_copier *c)
{
    if (c->has_compared)
        return (selection){0};
    return (selection){.clock_lead = store_read_clock(archive_store(c->pair.from)).offset -
                                     store_read_clock(archive_store(c->pair.to)).offset};
}

static const stored_finding *known_damage(const wal_copier *c, const finding_list *found, const char *key)
{
    stored_finding like;
    return found->count && content_wal_finding(key, c->rules.segment_size, &like)
               ? findings_find(found, &like)
               : NULL;
}

/*
 * Adds an object that the destination lacks to the items, and one that may be bad there to the doubted ones.
 * If the source's was written after the destination's, somebody has repaired it, and the destination may
 * still have the damage.
 */
static void choose(const wal_copier *c, const store_object *object, const store_listing *present,
                   bool always_doubt, selection *s)
{
    const store_object *there = store_listing_find(present, object->key);
    if (copy_is_settled(&c->pair, object->key, object->modified))
        return;
    if (!there) {
        VEC_PUSH(&s->items, (copy_item){object});
        return;
    }
    bool is_damaged = known_damage(c, &c->found_in_copy, object->key);
    if (always_doubt || is_damaged || there->size != object->size ||
        (!c->has_compared && object->modified - s->clock_lead > there->modified))
        VEC_PUSH(&s->doubted, (doubted_object){object, there, is_damaged});
}

static void account_for(const wal_copier *c, const copy_item *item)
{
    const char *key = item->object->key;
    stored_finding finding;
    bool has_place = content_wal_finding(key, c->rules.segment_size, &finding);
    if (content_is_bad(&item->verdict)) {
        copy_note_problem(&c->pair, str_format("WAL is damaged in the source: %s", item->verdict.problem));
        copy_settle(&c->pair, key, item->object->modified);
        finding.problem = item->verdict.problem;
        if (has_place && !known_damage(c, &c->found_in_source, key))
            reading_found_damaged_wal(c->pair.from, &finding);
        if (has_place && item->stored)
            reading_found_damaged_wal(c->pair.to, &finding);
    } else if (item->stored && has_place) {
        bool was_read = item->verdict.state == CONTENT_SOUND && finding.kind == FOUND_DAMAGED_SEGMENT;
        if (was_read && known_damage(c, &c->found_in_source, key))
            reading_clears_wal(c->pair.from, &finding);
        if (item->replaces || (was_read && known_damage(c, &c->found_in_copy, key)))
            reading_clears_wal(c->pair.to, &finding);
    }
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(((const copy_item *)a)->object->key, ((const copy_item *)b)->object->key);
}

static err *copy_selection(const wal_copier *c, selection *s, unsigned window, const char *activity)
{
    TRY(mend_wal_choose(&c->pair, &c->rules, &s->doubted, &s->items));
    VEC_SORT(&s->items, compare_items);
    TRY(copy_objects(&c->pair, &c->rules, &s->items, window, activity));
    VEC_EACH (item, &s->items)
        account_for(c, item);
    return NULL;
}

/*
 * Keeps an expiry in the source from removing what is yet to be copied. The few newest segments that --follow
 * copies need no such hold.
 */
static hold *hold_backlog(const wal_copier *c, const copy_items *items)
{
    lsn oldest = LSN_NEVER;
    VEC_EACH (item, items) {
        wal_name name;
        if (content_wal_name(item->object->key, &name) && name.kind == WAL_SEGMENT)
            oldest = MIN(oldest, wal_name_start(&name, c->rules.segment_size));
    }
    if (oldest == LSN_NEVER || (c->follows && items->count <= UPLOAD_AHEAD_WINDOW))
        return NULL;
    AUTO_FREE char *name = backup_name(segment_name(1, oldest, c->rules.segment_size), NULL);
    return hold_begin(c->pair.from, c->pair.from, name, JOB_READS_ALL);
}

/* A mark says that the segments before it are stored, so marks are copied after the segments. */
static err *copy_marks(const wal_copier *c, const both_listings *wal)
{
    AUTO_COPY_ITEMS copy_items items = {0};
    VEC_EACH (object, &wal->original) {
        wal_mark mark;
        if (wal_mark_parse(object->key + strlen(WAL_FOLDER), &mark) && takes_file(c, &mark.segment) &&
            !store_listing_find(&wal->copy, object->key))
            VEC_PUSH(&items, (copy_item){object});
    }
    return copy_objects(&c->pair, &c->rules, &items, archive_engine(c->pair.to)->size.upload_connections,
                        NULL);
}

/* Adds the segments that the copy then has to `present`. */
static err *copy_files(wal_copier *c, const both_listings *wal, bool whole, wal_ranges *present)
{
    AUTO_SELECTION selection s = selection_new(c);
    VEC_EACH (object, &wal->original) {
        wal_name name;
        /* Two promotions give history files of one name and size. */
        if (content_wal_name(object->key, &name) && takes_file(c, &name))
            choose(c, object, &wal->copy, whole && name.kind == WAL_TIMELINE_HISTORY, &s);
    }
    hold *backlog = hold_backlog(c, &s.items);
    err *e =
        copy_selection(c, &s, MIN(UPLOAD_AHEAD_WINDOW, archive_engine(c->pair.to)->size.upload_connections),
                       whole ? "copying WAL" : NULL);
    hold_end(backlog);
    TRY(e);
    VEC_EACH (object, &wal->copy)
        add_segment(c, object->key, present);
    VEC_EACH (item, &s.items) {
        if (!item->stored)
            continue;
        add_segment(c, item->object->key, present);
        c->pair.totals->wal_files++;
    }
    return NULL;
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
    return store_remove(archive_store(c->pair.to), &keys);
}

static err *copy_tails(wal_copier *c, const both_listings *tails, const wal_ranges *present, bool *vanished)
{
    AUTO_SELECTION selection s = selection_new(c);
    VEC_EACH (object, &tails->original) {
        tail_object tail;
        if (tail_parse_name(object->key + strlen(TAIL_FOLDER), &tail) &&
            takes_wal(c, tail.timeline, tail.begin) && !wal_ranges_hold(present, tail.timeline, tail.begin))
            choose(c, object, &tails->copy, false, &s);
    }
    TRY(copy_selection(c, &s, archive_engine(c->pair.to)->size.upload_connections, NULL));
    VEC_EACH (item, &s.items)
        *vanished |= item->vanished;
    return remove_replaced_tails(c, &tails->copy, present);
}

static err *copy_partials(wal_copier *c)
{
    AUTO_BOTH both_listings partials = {0};
    TRY(list_both(&c->pair, PARTIAL_FOLDER, NULL, &partials));
    AUTO_SELECTION selection s = selection_new(c);
    VEC_EACH (object, &partials.original)
        choose(c, object, &partials.copy, false, &s);
    return copy_selection(c, &s, 1, NULL);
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
    AUTO_EXPIRY_RECORD expiry_record record = {0};
    AUTO_WAL_RANGES wal_ranges absent = {0};
    err *e = expiry_record_get(c->pair.to, &record);
    add_all(&absent, intended);
    wal_ranges_remove_all(&absent, present);
    wal_ranges_free(&c->expired);
    add_all(&c->expired, &record.wal);
    add_all(&c->expired, &absent);
    /*
     * With --follow, WAL that is recorded as expired and still present is about to be removed by an expiry
     * there.
     */
    if (!c->follows)
        wal_ranges_remove_all(&c->expired, present);
    *stale = !wal_ranges_equal(&c->expired, &record.wal);
    if (!e && write)
        e = expiry_record_put(c->pair.to, &(expiry_record){c->expired, record.removing});
    return e;
}

/* A gap that the source has on purpose must not look like a loss in the copy. */
static err *copy_expiry_record(wal_copier *c, const wal_ranges *present)
{
    AUTO_EXPIRY_RECORD expiry_record original = {0};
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
        e = lease_acquire_to_remove(c->pair.to, NULL, &right);
    if (right)
        e = amend_record(c, &original.wal, present, true, &stale);
    if (right)
        e = err_first(e, lease_release(right));
    lease_free(right);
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

static err *reload_findings(wal_copier *c)
{
    findings_free(&c->found_in_source);
    findings_free(&c->found_in_copy);
    TRY(findings_load(c->pair.from, &c->found_in_source));
    return findings_load(c->pair.to, &c->found_in_copy);
}

/* Tails are listed first, so that a segment which replaces them meanwhile is not missed. */
static err *pass(wal_copier *c, bool whole, bool *tails_vanished)
{
    AUTO_BOTH both_listings tails = {0};
    AUTO_BOTH both_listings wal = {0};
    AUTO_WAL_RANGES wal_ranges present = {0};
    AUTO_LISTING store_listing terms = {0};
    bool stale = false;
    if (whole) {
        TRY(reload_findings(c));
        TRY(amend_record(c, &present, &present, false, &stale));
        str_replace(&c->recent_after, NULL);
    }
    TRY(terms_list_lasting(c->pair.from, &terms));
    TRY(list_both(&c->pair, TAIL_FOLDER, NULL, &tails));
    TRY(list_both(&c->pair, WAL_FOLDER, c->recent_after, &wal));
    TRY(copy_files(c, &wal, whole, &present));
    TRY(copy_tails(c, &tails, &present, tails_vanished));
    TRY(copy_marks(c, &wal));
    note_recent(c, &wal.original);
    if (whole || terms.count != c->term_count)
        TRY(terms_copy(&c->pair, &terms));
    c->term_count = terms.count;
    if (whole && !c->scope)
        TRY(copy_partials(c));
    c->has_compared |= whole;
    /* The destination's findings have been acted on, and must not cause the same work on the next pass. */
    findings_free(&c->found_in_copy);
    return whole ? copy_expiry_record(c, &present) : NULL;
}

err *wal_copy(wal_copier *c, bool whole)
{
    bool tails_vanished = false;
    pthread_mutex_lock(&c->lock);
    err *e = pass(c, whole, &tails_vanished);
    if (!e && tails_vanished)
        e = pass(c, false, &tails_vanished);
    pthread_mutex_unlock(&c->lock);
    return e;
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
    findings_free(&c->found_in_source);
    findings_free(&c->found_in_copy);
}
