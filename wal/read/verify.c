/*
 * Verifies archived WAL in parallel.
 *
 * The work is divided into checks that can run in any order: a run of segments, a partial segment, one tail,
 * or the records in a segment's tails. A check of segments reads on into the next one, so that the joints are
 * checked too. Damage is blamed on the object that has it, and the check goes on with the next.
 */
#include "wal/read/verify.h"

#include <inttypes.h>
#include <string.h>

#include "base/progress.h"
#include "base/text.h"
#include "wal/objects/tails.h"
#include "wal/read/replay.h"
#include "wal/read/search.h"
#include "wal/timeline/gap_evidence.h"

/* No codec gets a segment's header into less. */
#define SMALLEST_OBJECT 13

typedef enum { CHECK_SEGMENTS, CHECK_PARTIAL, CHECK_TAIL, CHECK_TAIL_RECORDS } check_kind;

/* What one thread checks in one go. */
typedef struct {
    check_kind kind;
    const timeline *timeline;
    lsn begin, end;
    const tail_object *tail;
    wal_ranges minimal;
} check;

typedef struct {
    archive *archive;
    const timeline_tree *tree;
    const wal_ranges *scope;
    wal_objects listed;
    tail_list tails;
    VEC(check) checks;
    progress *bar;

    pthread_mutex_t lock; /* guards the findings */
    wal_findings *findings;
} verifier;

static bool in_scope(const verifier *v, timeline_id id, lsn position)
{
    return !v->scope || wal_ranges_hold(v->scope, id, segment_start(position, v->tree->segment_size));
}

static wal_range segment_range(const verifier *v, timeline_id id, lsn within)
{
    lsn start = segment_start(within, v->tree->segment_size);
    return (wal_range){id, start, start + v->tree->segment_size};
}

/* Drops the errors that say the object is gone or unusable. */
static err *unless_about_object(err *e)
{
    return err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, err_ignore(ERR_KEY, e)));
}

static char *key_of(const verifier *v, const char *name)
{
    VEC_EACH (object, &v->listed)
        if (text_equal(object->text.text, name))
            return wal_object_key(name, object->codec);
    return wal_object_key(name, archive_likely_codec(v->archive));
}

/* Takes over `key`, and returns the errors that say nothing about the object. */
static err *note_outcome(verifier *v, char *key, wal_range spoils, err *e)
{
    pthread_mutex_lock(&v->lock);
    v->findings->is_outdated |= err_is(e, ERR_NOT_FOUND);
    if (err_is(e, ERR_CORRUPT) || err_is(e, ERR_KEY))
        VEC_PUSH(&v->findings->damage,
                 (wal_damage){str_copy(key), str_copy(err_message(e)), spoils, err_is(e, ERR_KEY)});
    pthread_mutex_unlock(&v->lock);
    free(key);
    return unless_about_object(e);
}

static err *note_segment(verifier *v, timeline_id id, lsn start, err *e)
{
    return e ? note_outcome(v, key_of(v, segment_name(id, start, v->tree->segment_size).text),
                            segment_range(v, id, start), e)
             : NULL;
}

/* A page that is cut short by the end of the source would read as damaged, so it is left out. */
static err *feed(const verifier *v, segment_source source, lsn start, wal_reader *reader)
{
    uint32_t size = v->tree->segment_size;
    uint64_t usable = source.usable_until - start;
    trimmer whole_pages = {wal_reader_sink(reader), usable - usable % USUAL_WAL_PAGE_SIZE};
    return replay_segment(v->archive, source, start, size, trimmer_sink(&whole_pages));
}

static err *check_records(const wal_reader *reader)
{
    wal_extent extent = wal_reader_extent(reader);
    return extent.stopped
               ? err_new(ERR_CORRUPT, "at %s, %s", format_lsn(extent.sound_until).text, extent.stopped)
               : NULL;
}

static segment_source own_segment(const verifier *v, const timeline *t, lsn start)
{
    return (segment_source){t->id, false, MIN(start + v->tree->segment_size, t->ends_at)};
}

static err *visit_record(void *context, const wal_record *record)
{
    check *c = context;
    if (record->start >= c->end)
        return replay_enough();
    if (record->start >= c->begin && wal_record_turns_minimal(record))
        wal_ranges_add(&c->minimal, (wal_range){c->timeline->id, record->start, record->start + 1});
    return NULL;
}

static wal_reader *restart(wal_reader *old, const check *c)
{
    wal_reader_free(old);
    return wal_reader_new(&(wal_visitor){visit_record, (void *)c, WAL_RECORD_KEEP_PARAMETERS});
}

/* Reads the segment before a timeline's first, which must continue it. Another check reports damage there. */
static err *read_parent_segment(const verifier *v, const check *c, wal_reader **reader)
{
    const history *h = &c->timeline->history;
    uint32_t size = v->tree->segment_size;
    if (h->count < 2 || c->begin != segment_start(VEC_LAST(h)->begin, size) || c->begin == 0)
        return NULL;
    segment_source before = timeline_segment_source(v->tree, h, c->begin - size);
    if (before.usable_until != c->begin)
        return NULL;
    err *e = feed(v, before, c->begin - size, *reader);
    if (e || wal_reader_extent(*reader).stopped)
        *reader = restart(*reader, c);
    return unless_about_object(e);
}

/* Reads on to the next segment's first record, which proves that the two belong together. */
static err *check_next_segment(verifier *v, const check *c, wal_reader *reader)
{
    segment_source next = timeline_segment_source(v->tree, &c->timeline->history, c->end);
    if (next.timeline != c->timeline->id || next.tails || !in_scope(v, next.timeline, c->end))
        return NULL;
    TRY(unless_about_object(err_ignore(ERR_ENOUGH, feed(v, next, c->end, reader))));
    return note_segment(v, next.timeline, c->end, check_records(reader));
}

static err *check_segments(verifier *v, const check *c, wal_reader **reader)
{
    TRY(read_parent_segment(v, c, reader));
    bool is_sound = true;
    for (lsn start = c->begin; start < c->end; start += v->tree->segment_size) {
        err *e = feed(v, own_segment(v, c->timeline, start), start, *reader);
        if (!e)
            e = check_records(*reader);
        is_sound = !e;
        if (e)
            *reader = restart(*reader, c);
        TRY(note_segment(v, c->timeline->id, start, e));
        progress_add(v->bar, v->tree->segment_size);
    }
    return is_sound ? check_next_segment(v, c, *reader) : NULL;
}

/* Where its records should end is unknown, so only the object's checksum is checked. */
static err *check_partial(verifier *v, const check *c)
{
    label name = label_of("%s.partial", segment_name(c->timeline->id, c->begin, v->tree->segment_size).text);
    err *e = wal_object_read(v->archive, name.text, trimmer_sink(&(trimmer){.kept = 0}));
    bool needed =
        timeline_segment_source(v->tree, &c->timeline->history, c->begin).timeline != c->timeline->id;
    return note_outcome(v, key_of(v, name.text),
                        needed ? segment_range(v, c->timeline->id, c->begin) : (wal_range){0}, e);
}

static wal_range spoilt_by(const verifier *v, const tail_object *tail)
{
    const timeline *t = timeline_tree_find(v->tree, tail->timeline);
    wal_range segment = segment_range(v, tail->timeline, tail->begin);
    return t && timeline_segment_source(v->tree, &t->history, segment.begin).tails ? segment : (wal_range){0};
}

static err *check_tail(verifier *v, const tail_object *tail)
{
    AUTO_FREE void *wal = mem_alloc(tail->end - tail->begin);
    return note_outcome(v, tail_key(tail), spoilt_by(v, tail), tail_load(v->archive, tail, wal));
}

/* A tail that cannot be read is reported by its own check. */
static err *check_tail_records(verifier *v, const check *c, wal_reader *reader)
{
    timeline_id id = c->timeline->id;
    TRY(unless_about_object(feed(v, (segment_source){id, false, c->end, true}, c->begin, reader)));
    return note_segment(v, id, c->begin, err_wrap(check_records(reader), "in its tails"));
}

static err *run_check(void *context, size_t index, void *checks)
{
    verifier *v = context;
    const check *c = (check *)checks + index;
    TRY(cancel_check());
    if (c->kind == CHECK_PARTIAL)
        return check_partial(v, c);
    if (c->kind == CHECK_TAIL)
        return check_tail(v, c->tail);
    AUTO_WAL_READER wal_reader *reader = restart(NULL, c);
    return c->kind == CHECK_SEGMENTS ? check_segments(v, c, &reader) : check_tail_records(v, c, reader);
}

static void plan_run(verifier *v, const timeline *t, wal_run run, lsn longest)
{
    uint32_t size = v->tree->segment_size;
    for (lsn start = run.begin; start < run.end; start += size) {
        if (!in_scope(v, t->id, start))
            continue;
        check *last = v->checks.count ? VEC_LAST(&v->checks) : NULL;
        if (last && last->kind == CHECK_SEGMENTS && last->timeline == t && last->end == start &&
            last->end - last->begin < longest)
            last->end += size;
        else
            VEC_PUSH(&v->checks, (check){CHECK_SEGMENTS, t, start, start + size});
    }
}

static void plan_checks(verifier *v, unsigned readers)
{
    uint32_t size = v->tree->segment_size;
    lsn longest = CLAMP(v->findings->objects / readers, 1, LARGEST_CHUNK_SEGMENTS) * size;
    VEC_EACH (t, &v->tree->timelines) {
        VEC_EACH (run, &t->runs)
            plan_run(v, t, *run, longest);
        VEC_EACH (start, &t->partials)
            if (in_scope(v, t->id, *start))
                VEC_PUSH(&v->checks, (check){CHECK_PARTIAL, t, *start});
        VEC_EACH (run, &t->tails)
            if (in_scope(v, t->id, run->begin))
                VEC_PUSH(&v->checks, (check){CHECK_TAIL_RECORDS, t, run->begin, run->end});
    }
    VEC_EACH (tail, &v->tails)
        if (in_scope(v, tail->timeline, tail->begin))
            VEC_PUSH(&v->checks, (check){CHECK_TAIL, .tail = tail});
}

static void note_minimal(verifier *v, check *c)
{
    VEC_EACH (record, &c->minimal) {
        bool is_marked = false;
        VEC_EACH (known, &c->timeline->minimal)
            is_marked |= *known == record->begin;
        if (!is_marked)
            unreplayable_note(v->archive, record->timeline, record->begin, v->tree->segment_size);
        wal_ranges_add(&v->findings->minimal, *record);
    }
    wal_ranges_free(&c->minimal);
}

static err *read_all(verifier *v)
{
    unsigned readers = wal_scan_width(v->archive);
    uint64_t total = 0;
    plan_checks(v, readers);
    VEC_EACH (c, &v->checks)
        total += c->kind == CHECK_SEGMENTS ? c->end - c->begin : 0;
    v->bar = progress_start("verifying WAL", total);
    err *e = run_for_each(readers, v->checks.items, v->checks.count, run_check, v);
    progress_end(v->bar);
    VEC_EACH (c, &v->checks)
        note_minimal(v, c);
    return e;
}

static err *check_size(uint64_t size)
{
    return size < SMALLEST_OBJECT ? err_new(ERR_CORRUPT, "it has only %" PRIu64 " bytes", size) : NULL;
}

static err *check_listing(verifier *v)
{
    TRY(tails_list_all(v->archive, &v->tails));
    TRY(wal_objects_list(v->archive, "", 0, &v->listed));
    VEC_EACH (object, &v->listed) {
        lsn start = wal_name_start(&object->name, v->tree->segment_size);
        if (object->name.kind != WAL_SEGMENT || !in_scope(v, object->name.timeline, start))
            continue;
        v->findings->objects++;
        TRY(note_segment(v, object->name.timeline, start, check_size(object->size)));
    }
    VEC_EACH (tail, &v->tails) {
        if (!in_scope(v, tail->timeline, tail->begin))
            continue;
        v->findings->objects++;
        TRY(note_outcome(v, tail_key(tail), spoilt_by(v, tail), check_size(tail->size)));
    }
    return NULL;
}

static int compare_damage(const void *a, const void *b)
{
    const wal_damage *left = a, *right = b;
    int order = strcmp(left->key, right->key);
    return order ? order : strcmp(left->problem, right->problem);
}

static void damage_free(wal_damage *damage)
{
    free(damage->key);
    free(damage->problem);
}

static void drop_repeats(wal_findings *findings)
{
    size_t kept = 0;
    VEC_SORT(&findings->damage, compare_damage);
    VEC_EACH (damage, &findings->damage) {
        if (kept > 0 && text_equal(findings->damage.items[kept - 1].key, damage->key))
            damage_free(damage);
        else
            findings->damage.items[kept++] = *damage;
    }
    findings->damage.count = kept;
}

err *wal_verify(archive *a, const timeline_tree *tree, const wal_ranges *scope, bool quick, wal_findings *out)
{
    *out = (wal_findings){0};
    verifier v = {a, tree, scope, .lock = PTHREAD_MUTEX_INITIALIZER, .findings = out};
    err *e = check_listing(&v);
    if (!e && !quick)
        e = read_all(&v);
    drop_repeats(out);
    wal_objects_free(&v.listed);
    tail_list_free(&v.tails);
    VEC_FREE(&v.checks);
    return e;
}

void wal_findings_free(wal_findings *findings)
{
    VEC_EACH (damage, &findings->damage)
        damage_free(damage);
    VEC_FREE(&findings->damage);
    wal_ranges_free(&findings->minimal);
}
