/*
 * Finds the position from which a receiver streams.
 *
 * Uploads overlap, so a receiver that was killed may have left holes behind its newest segment. Resuming
 * after that segment would make them permanent. So we list back from the server's position until the archive
 * is certainly whole, and resume at the first hole after that which the server can still fill.
 *
 * Where it can, the stream starts with some WAL that the archive already has. If the two differ, this is not
 * the server that wrote the archive, and nothing of its WAL is stored or acknowledged.
 */
#include "wal/receive/resume.h"

#include "archive/wal_notes.h"
#include "base/log.h"
#include "postgres/wal_digest.h"
#include "wal/objects/expired.h"
#include "wal/objects/stamp.h"
#include "wal/objects/tail_assembly.h"
#include "wal/receive/open_segment.h"
#include "wal/timeline/gaps.h"

/* Segments behind the server's position in which the archive's head is looked for first. */
#define FIRST_LOOKBACK 64
#define LOOKBACK_GROWTH 16

typedef struct {
    archive *archive;
    wal_sender *sender;
    const resume_request *request;
    uint32_t size;
    tail_list tails;
    expiry_record expired;
    VEC(lsn) whole;  /* the starts of the whole segments along the server's ancestry, ascending */
    lsn first, last; /* those of the first and last with any WAL; `first` is LSN_NEVER if there is none */
} survey;

static timeline_id owner_of(const survey *s, lsn start)
{
    return history_segment_owner(&s->sender->history, start, s->size);
}

static label name_of(const survey *s, lsn start)
{
    return segment_name(owner_of(s, start), start, s->size);
}

static lsn reach_of(const survey *s, lsn start)
{
    return tails_reach(&s->tails, owner_of(s, start), start, s->size);
}

static void note_segment(survey *s, timeline_id id, lsn start, lsn from)
{
    const history_span *span = history_find(&s->sender->history, id);
    if (!span || start < from || start >= span->end || archive_inherits(s->archive, owner_of(s, start)))
        return;
    s->first = MIN(s->first, start);
    s->last = MAX(s->last, start);
}

static err *list_span(survey *s, const history_span *span, lsn from)
{
    AUTO_WAL_OBJECTS wal_objects objects = {0};
    lsn begin = MAX(from, segment_start(span->begin, s->size));
    lsn end = MAX(begin, MIN(span->end, s->sender->identity.flushed));
    /* Each segment may come with a backup history file. What lies beyond shows a server that is behind. */
    size_t limit = 2 * ((end - begin) / s->size + FIRST_LOOKBACK);
    TRY(wal_objects_list(s->archive, segment_name(span->timeline, begin, s->size).text, limit, &objects));
    VEC_EACH (object, &objects) {
        lsn start = wal_name_start(&object->name, s->size);
        if (object->name.kind != WAL_SEGMENT || object->name.timeline != span->timeline || start == LSN_NEVER)
            continue;
        note_segment(s, span->timeline, start, from);
        if (owner_of(s, start) == span->timeline)
            VEC_PUSH(&s->whole, start);
    }
    return NULL;
}

static err *look_from(survey *s, lsn from)
{
    VEC_EACH (span, &s->sender->history) {
        if (span->end <= from || archive_inherits(s->archive, span->timeline))
            continue;
        /* A branch's own WAL must begin at its fork, even while it has none. */
        if (span > s->sender->history.items && archive_inherits(s->archive, span[-1].timeline))
            note_segment(s, span->timeline, segment_start(span->begin, s->size), from);
        TRY(list_span(s, span, from));
    }
    VEC_EACH (tail, &s->tails)
        if (tail->begin % s->size == 0)
            note_segment(s, tail->timeline, tail->begin, from);
    return NULL;
}

static bool is_whole(const survey *s, lsn start)
{
    return s->whole.count && bsearch(&start, s->whole.items, s->whole.count, sizeof(lsn), lsn_compare);
}

/* Whether a full upload window of segments starts here. If so, nothing before it can still be in flight. */
static bool opens_with_run(const survey *s, lsn from)
{
    for (lsn i = 0; i < UPLOAD_AHEAD_WINDOW; i++)
        if (!is_whole(s, from + i * s->size))
            return false;
    return true;
}

static err *look_back(survey *s)
{
    lsn position = segment_start(s->sender->identity.flushed, s->size);
    for (lsn distance = FIRST_LOOKBACK * (lsn)s->size;; distance *= LOOKBACK_GROWTH) {
        lsn from = distance < MIN(position, LSN_NEVER / LOOKBACK_GROWTH) ? position - distance : 0;
        s->whole.count = 0;
        TRY(look_from(s, from));
        if (from == 0 || opens_with_run(s, from))
            return NULL;
    }
}

static void remove_tails(const survey *s, timeline_id id, lsn start)
{
    err *e = tails_remove(s->archive, &s->tails, id, start, s->size);
    log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, e), "remove the tails of a whole segment"));
}

/* The segment inherits the stamp of its last tail, since the tails are about to be removed. */
static err *stamp_of_last_tail(const survey *s, timeline_id id, lsn start, wal_stamp *out)
{
    *out = (wal_stamp){0};
    VEC_EACH (tail, &s->tails) {
        if (tail->timeline != id || tail->end != start + s->size)
            continue;
        AUTO_FREE char *key = tail_key(tail);
        err *e = stamp_read_object(s->archive, key, tail->size, TAIL_LABEL_SIZE, out);
        out->whole_until = MIN(out->whole_until, start);
        return err_ignore(ERR_NOT_FOUND, err_ignore(ERR_CORRUPT, e));
    }
    return NULL;
}

static err *store_from_tails(const survey *s, timeline_id id, lsn start)
{
    wal_stamp sent;
    TRY(stamp_of_last_tail(s, id, start, &sent));
    open_segment *segment = open_segment_new(s->archive, sender_cluster(s->sender), id, start, false);
    err *e = tails_assemble(s->archive, &(tail_span){id, start, start + s->size, s->size}, &s->tails,
                            open_segment_sink(segment));
    if (!e)
        e = open_segment_finish(segment, &sent);
    if (!e)
        e = open_segment_store(segment);
    open_segment_free(segment);
    return e;
}

/*
 * Stores a segment that is complete as tails, and removes the tails of a whole one. The slot moved past the
 * segment when its tails were stored, so the server cannot send it again.
 */
static err *finish_segment(const survey *s, timeline_id id, lsn start)
{
    bool whole = false;
    TRY(wal_object_exists(s->archive, segment_name(id, start, s->size).text, &whole));
    if (!whole && tails_reach(&s->tails, id, start, s->size) < start + s->size)
        return NULL;
    err *e = whole ? NULL : store_from_tails(s, id, start);
    /* With only the public key, the tails stay, unless the server can send the segment again after all. */
    if (e)
        return err_ignore_if(key_failure_is_for_public_key(e), e);
    remove_tails(s, id, start);
    return NULL;
}

static err *finish_leftover_tails(const survey *s)
{
    const tail_object *before = NULL;
    VEC_EACH (tail, &s->tails) {
        lsn start = segment_start(tail->begin, s->size);
        if (!before || before->timeline != tail->timeline || before->begin < start)
            TRY(finish_segment(s, tail->timeline, start));
        before = tail;
    }
    return NULL;
}

static err *lost_wal(const survey *s, lsn start)
{
    return err_new(ERR_CORRUPT,
                   "the archive has a gap: it lacks WAL segment %s, which the server has removed",
                   name_of(s, start).text);
}

static bool has_expired(const survey *s, lsn start)
{
    return start < s->last && wal_ranges_hold(&s->expired.wal, owner_of(s, start), start);
}

/* A hole that the server can no longer fill is no loss if, say, only backups were archived at the time. */
static err *warn_if_lost(const survey *s, lsn start)
{
    AUTO_TIMELINE_TREE timeline_tree tree = {0};
    TRY(timeline_tree_load(s->archive, TIMELINES_WITH_WAL, &tree));
    const timeline *t = timeline_tree_add(&tree, owner_of(s, start));
    live_server server = {&s->sender->history, s->request->removed_below};
    if (gap_judge(&tree, t, timeline_held_until(t, start, s->size), &server).kind == GAP_LOST)
        log_and_free(LOG_WARNING, err_hint(lost_wal(s, start), "only a backup taken after the gap recovers "
                                                               "what follows it: run `wal-c backup-push`"));
    return NULL;
}

/* The first segment that the archive lacks and the server may have. */
static err *find_hole(const survey *s, lsn *hole, bool *after_gap)
{
    lsn present = segment_start(s->sender->identity.flushed, s->size);
    for (*hole = s->first == LSN_NEVER ? present : s->first;;) {
        while (is_whole(s, *hole) || has_expired(s, *hole) ||
               (*hole < s->request->removed_below && reach_of(s, *hole) == *hole + s->size))
            *hole += s->size;
        if (*hole >= s->request->removed_below)
            return NULL;
        bool at_head = *hole >= s->last;
        if (at_head && !s->request->accept_gap)
            return err_hint(lost_wal(s, *hole),
                            "if a standby has it, `wal-c wal-push` it from there; otherwise go on with "
                            "--accept-gap, and run `wal-c backup-push` at once");
        TRY(warn_if_lost(s, *hole));
        *after_gap = true;
        do
            *hole += s->size;
        while (*hole < s->last && !is_whole(s, *hole) && reach_of(s, *hole) == *hole);
        if (at_head) {
            *hole = MAX(*hole, present);
            return NULL;
        }
    }
}

/* For a host with only the public key. Takes over `refusal`, as in archive/wal_notes.h. */
static err *digest_from_note(const survey *s, resume_point *point, err *refusal)
{
    AUTO_NOTE cipher_note note = {0};
    VEC_EACH (tail, &s->tails) {
        if (is_whole(s, point->from) || tail->timeline != point->timeline || tail->end != point->stored)
            continue;
        AUTO_FREE char *key = tail_key(tail);
        err *e = wal_note_read(s->archive, key, refusal, &note);
        point->expected = note.content;
        point->hashed_from = tail->begin;
        return err_is(e, ERR_NOT_FOUND) ? err_as(ERR_TRANSIENT, e) : e;
    }
    err *e = wal_note_read_digest(s->archive, name_of(s, point->from).text, refusal, &point->expected);
    if (!key_failure_is_for_public_key(e))
        return e;
    point->from = point->stored;
    log_and_free(LOG_WARNING, err_wrap(e, "not comparing the server's WAL with what another program stored"));
    return NULL;
}

static err *digest_archived(const survey *s, resume_point *point)
{
    wal_digest *d = wal_digest_new(point->from);
    trimmer start = {wal_digest_sink(d), point->stored - point->from};
    tail_span span = {point->timeline, point->from, point->stored, s->size};
    const tail_list *tails = is_whole(s, point->from) ? &(tail_list){0} : &s->tails;
    err *e = tails_assemble(s->archive, &span, tails, trimmer_sink(&start));
    point->expected = wal_digest_finish(d);
    if (key_failure_is_for_public_key(e))
        e = digest_from_note(s, point, e);
    if (!err_is(e, ERR_NOT_FOUND) || point->stored % s->size != 0)
        return e;
    /* The whole segment has gone since it was listed, so there is nothing to compare. */
    point->from = point->stored;
    return err_ignore(ERR_NOT_FOUND, e);
}

static err *check_server_is_ahead(const survey *s)
{
    wal_sender *sender = s->sender;
    server_identity now;
    lsn head = is_whole(s, s->last) ? s->last + s->size : reach_of(s, s->last);
    if (s->first == LSN_NEVER || head <= sender->identity.flushed)
        return NULL;
    TRY(replication_identify(sender->walsender, &now));
    if (head <= now.flushed)
        return NULL;
    err *e = err_new(sender->is_primary ? ERR_CONFLICT : ERR_TRANSIENT,
                     "the server's WAL ends at %s, but the archive has timeline %u up to %s",
                     format_lsn(now.flushed).text, owner_of(s, s->last), format_lsn(head).text);
    return sender->is_primary
               ? err_hint(e, "it was set back in time, and would write other WAL in the same "
                             "place: rebuild it with `wal-c restore`, or give it a new archive")
               : e;
}

static err *find(survey *s, resume_point *out)
{
    lsn hole = 0;
    TRY(tails_list_all(s->archive, &s->tails));
    TRY(finish_leftover_tails(s));
    TRY(look_back(s));
    TRY(check_server_is_ahead(s));
    TRY(expiry_record_get(s->archive, &s->expired));
    TRY(find_hole(s, &hole, &out->after_gap));
    lsn fork = history_find(&s->sender->history, owner_of(s, hole))->end;
    out->timeline = owner_of(s, hole);
    out->until = fork == LSN_NEVER ? LSN_NEVER : segment_start(fork, s->size);
    out->from = hole;
    out->stored = reach_of(s, hole);
    /* Streaming some WAL again shows whether this is the server that wrote it. */
    lsn previous = hole - s->size;
    if (out->stored == hole && is_whole(s, previous) && owner_of(s, previous) == out->timeline &&
        previous >= s->request->removed_below)
        out->from = previous;
    return out->from < out->stored ? digest_archived(s, out) : NULL;
}

err *resume_find(archive *a, wal_sender *sender, const resume_request *request, resume_point *out)
{
    survey s = {a, sender, request, sender->identity.segment_size, .first = LSN_NEVER};
    *out = (resume_point){0};
    err *e = find(&s, out);
    tail_list_free(&s.tails);
    VEC_FREE(&s.whole);
    expiry_record_free(&s.expired);
    return e;
}
