#include "wal/read/overlap.h"

#include "base/log.h"
#include "wal/objects/stamp.h"

/*
 * A segment may reach the store this long after it was finished, or after its last record, with correct
 * clocks.
 */
#define USUAL_DELAY_AFTER_FINISH (5 * MICROS_PER_SECOND)
#define USUAL_DELAY_AFTER_RECORD (120 * MICROS_PER_SECOND)
/* The segments before the fork that are listed to find one that was stored in time. */
#define SAMPLED_SEGMENTS 64

typedef struct {
    wal_path path; /* along the old timeline */
    const timeline *old;
    lsn from;               /* its commits from here on are not the successor's */
    instant start;          /* of the successor, on the store's clock; 0 if nothing shows it */
    instant offset;         /* that was added to get that */
    instant offset_in_term; /* of the old timeline's host, when its term began; else 0 */
    instant resolution;
} comparison;

lsn timelines_shared_until(const timeline *a, const timeline *b)
{
    lsn shared = 0;
    VEC_EACH (span, &b->history) {
        const history_span *same = history_find(&a->history, span->timeline);
        shared = same ? MIN(same->end, span->end) : shared;
    }
    return shared;
}

/* S3 cuts the times of objects down to whole seconds. */
static instant stored_by(instant modified)
{
    return modified % MICROS_PER_SECOND == 0 ? modified + MICROS_PER_SECOND : modified;
}

/* Steps back until it finds a commit, leaves the stretch, or meets a record from before `not_before`. */
static err *search_back(const wal_path *path, const timeline *t, wal_run within, instant not_before,
                        wal_ending *out)
{
    uint32_t size = path->tree->segment_size;
    *out = (wal_ending){0};
    for (lsn until = MIN(within.end, timeline_extent(t).end);
         until > MAX(within.begin, timeline_extent(t).begin);) {
        TRY(replay_ending(path, until, out));
        if (out->last_commit || (out->latest_time && out->latest_time < not_before))
            break;
        until = MIN(out->searched_from, segment_start(until - 1, size));
    }
    if (out->last_commit < within.begin)
        *out = (wal_ending){0};
    return NULL;
}

err *timeline_last_commit(const wal_path *path, const timeline *t, wal_run within, wal_ending *out)
{
    return search_back(path, t, within, 0, out);
}

/* Damaged or encrypted WAL cannot tell its times, which must not stop whoever does not need it. */
static err *ignore_unreadable(err *e, bool *unreadable)
{
    *unreadable = err_is(e, ERR_CORRUPT) || err_is(e, ERR_KEY) || err_is(e, ERR_NOT_FOUND);
    if (!*unreadable)
        return e;
    log_and_free(LOG_DEBUG, err_wrap(e, "compare two timelines"));
    return NULL;
}

static bool read_offset(const wal_stamp *stamp, instant *offset)
{
    bool is_known = stamp->has_clock_offset && stamp->clock_offset < LARGEST_CLOCK_OFFSET &&
                    stamp->clock_offset > -LARGEST_CLOCK_OFFSET;
    *offset = is_known ? stamp->clock_offset : *offset;
    return is_known;
}

/* `*offset` is 0 unless the segment's writer recorded one. */
static err *read_recorded_offset(const wal_path *path, lsn position, instant *offset, bool *is_known)
{
    wal_stamp stamp;
    TRY(stamp_read(path->archive, timeline_segment_name(path->tree, path->history, position).text, &stamp));
    *offset = 0;
    *is_known = read_offset(&stamp, offset);
    return NULL;
}

/* `start` stays 0 unless the first record shows a start that is surely before `known`, which may be 0. */
static err *start_by_first_record(comparison *c, const timeline *t, instant known)
{
    wal_path path = {c->path.archive, c->path.tree, &t->history};
    lsn begin = MAX(VEC_LAST(&t->history)->begin, timeline_extent(t).begin);
    instant first = 0;
    bool is_known = false;
    TRY(timeline_extent(t).end ? replay_first_time(&path, begin, &first) : NULL);
    TRY(first ? read_recorded_offset(&path, begin, &c->offset, &is_known) : NULL);
    /* A checkpoint's time has whole seconds too. */
    if (first && (!known || stored_by(first) + c->offset < known))
        c->start = first + c->offset;
    return NULL;
}

static err *start_by_history_file(comparison *c, const timeline *t)
{
    wal_object file = {0};
    TRY(err_ignore(ERR_NOT_FOUND, wal_object_find(c->path.archive, history_name(t->id).text, &file)));
    c->start = t->has_history_file && file.modified ? stored_by(file.modified) : 0;
    return NULL;
}

/* The old timeline's last segment that was stored before the successor began, and so in no backlog. */
static err *find_sample(const comparison *c, wal_object *sample)
{
    uint32_t size = c->path.tree->segment_size;
    lsn first = c->from - MIN(c->from, (lsn)size * SAMPLED_SEGMENTS / 2);
    AUTO_WAL_OBJECTS wal_objects objects = {0};
    TRY(wal_objects_list(c->path.archive, segment_name(c->old->id, first, size).text, SAMPLED_SEGMENTS,
                         &objects));
    VEC_EACH (object, &objects)
        if (object->name.kind == WAL_SEGMENT && object->name.timeline == c->old->id &&
            object->modified <= c->start)
            *sample = *object;
    return NULL;
}

/* Leaves `*offset` alone unless a sample shows that the clock was off. */
static err *estimate_offset(const comparison *c, instant *offset)
{
    wal_object sample = {0};
    TRY(find_sample(c, &sample));
    if (!sample.modified)
        return NULL;
    uint32_t size = c->path.tree->segment_size;
    lsn end = wal_name_start(&sample.name, size) + size;
    wal_stamp stamp;
    wal_ending ending = {0};
    TRY(stamp_read(c->path.archive, sample.text.text, &stamp));
    if (read_offset(&stamp, offset))
        return NULL;
    TRY(stamp.finished ? NULL : replay_ending(&c->path, end, &ending));
    instant finished = stamp.finished ? stamp.finished : ending.latest_time;
    instant delay = stored_by(sample.modified) - finished;
    instant usual = stamp.finished ? USUAL_DELAY_AFTER_FINISH : USUAL_DELAY_AFTER_RECORD;
    if (finished && (delay < -c->resolution || delay > usual))
        *offset = delay;
    return NULL;
}

/* When its last segment was finished; 0 if unknown, or if other WAL follows. No commit is later than that. */
static instant last_finish(const comparison *c, lsn last_whole)
{
    wal_stamp stamp = {0};
    if (last_whole && timeline_extent(c->old).end == last_whole + 1)
        err_free(stamp_read(c->path.archive,
                            segment_name(c->old->id, last_whole, c->path.tree->segment_size).text, &stamp));
    return stamp.finished;
}

static err *compare_last_commit(const comparison *c, bool *overlaps)
{
    instant offset = 0;
    bool is_known = false;
    lsn last_whole = c->old->runs.count ? VEC_LAST(&c->old->runs)->end - 1 : 0;
    TRY(last_whole ? read_recorded_offset(&c->path, last_whole, &offset, &is_known) : NULL);
    if (!is_known) {
        offset = c->offset_in_term;
        TRY(estimate_offset(c, &offset));
    }
    /*
     * Offsets within the resolution of the store's clock count as equal. Otherwise allow for that much error.
     */
    offset = llabs(offset - c->offset) <= c->resolution ? c->offset : offset + c->resolution;
    wal_ending ending;
    err *e = search_back(&c->path, c->old, (wal_run){c->from, LSN_NEVER},
                         c->start - offset - MICROS_PER_SECOND, &ending);
    /* A host with only the public key cannot read the commits, but can read the stamps. */
    instant finished = err_is(e, ERR_KEY) ? last_finish(c, last_whole) : 0;
    if (e)
        return err_ignore_if(finished && finished + offset <= c->start, e);
    *overlaps = ending.last_commit && ending.commit_time + offset > c->start;
    return NULL;
}

static err *compare(const comparison *c, bool *overlaps)
{
    if (!c->start || stored_by(c->old->last_stored) + (c->offset ? c->resolution : 0) <= c->start)
        return NULL;
    bool unreadable = false;
    TRY(ignore_unreadable(compare_last_commit(c, overlaps), &unreadable));
    *overlaps |= unreadable;
    return NULL;
}

/*
 * Without a term, there are two estimates of when the successor began, and an overlap by either counts. The
 * history file's time is on the store's clock, but is too late if the file was stored late or copied. The
 * first record's time is on a clock that may be wrong.
 */
static err *compare_without_term(comparison *c, const timeline *successor, bool *overlaps)
{
    comparison by_record = *c;
    bool unreadable = false;
    TRY(start_by_history_file(c, successor));
    TRY(compare(c, overlaps));
    if (*overlaps)
        return NULL;
    TRY(ignore_unreadable(start_by_first_record(&by_record, successor, c->start), &unreadable));
    return compare(&by_record, overlaps);
}

err *timeline_overlaps(archive *a, const timeline_tree *tree, timeline_with_term predecessor,
                       timeline_with_term successor, bool *overlaps)
{
    const timeline *old = predecessor.timeline;
    comparison c = {.path = {a, tree, &old->history},
                    .old = old,
                    .from =
                        MAX(VEC_LAST(&old->history)->begin, timelines_shared_until(old, successor.timeline))};
    *overlaps = false;
    /* A term with no directory is a receiver's, whose clock timed no commit. */
    if (predecessor.term && predecessor.term->server.data_directory)
        c.offset_in_term = predecessor.term->clock_offset;
    for (size_t i = 0; successor.term && i < successor.term->heads.count; i++)
        if (successor.term->heads.items[i].timeline == old->id)
            c.from = MAX(c.from, successor.term->heads.items[i].end);
    if (timeline_extent(old).end <= c.from)
        return NULL;
    c.resolution = store_read_clock(archive_store(a)).resolution;
    if (!successor.term || !successor.term->began)
        return compare_without_term(&c, successor.timeline, overlaps);
    c.offset = successor.term->clock_offset;
    c.start = successor.term->began + c.offset;
    /*
     * The old primary was known to be alive at the promotion, or its commits were out of sight, so every
     * commit that the successor lacks counts.
     */
    if (old->id == successor.term->beside ||
        (term_is_partial(successor.term) && old->id > successor.term->beside))
        c.start = 1;
    return compare(&c, overlaps);
}
