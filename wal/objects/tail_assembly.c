/*
 * Builds a segment from tails that may overlap, repeat or leave holes.
 *
 * We take the fewest tails that reach furthest without a hole. The receiver removes tails once their segment
 * is whole, perhaps while we read them, so we then look for the whole segment and take the rest from it.
 * Wherever two sources cover the same bytes they must agree, or else two servers have written this timeline.
 */
#include "wal/objects/tail_assembly.h"

#include <string.h>

#include "archive/wal_objects.h"
#include "base/hash.h"

/* Tails are small, so it is the number of requests at once that counts. */
#define READERS_PER_CONNECTION 4
#define WAVE_BYTES TAIL_MAX_LENGTH

/* Picks the fewest tails that go furthest, and returns how far that is. `chosen` may be NULL. */
static lsn choose(const tail_list *tails, timeline_id timeline, lsn from, uint32_t size, tail_list *chosen)
{
    lsn reach = from, limit = segment_start(from, size) + size;
    for (size_t next = 0;;) {
        const tail_object *best = NULL;
        for (; next < tails->count; next++) {
            const tail_object *tail = &tails->items[next];
            if (tail->timeline > timeline || (tail->timeline == timeline && tail->begin > reach))
                break;
            if (tail->timeline == timeline && tail->end <= limit && tail->end > (best ? best->end : reach))
                best = tail;
        }
        if (!best)
            return reach;
        reach = best->end;
        if (chosen)
            VEC_PUSH(chosen, *best);
    }
}

lsn tails_reach(const tail_list *tails, timeline_id timeline, lsn from, uint32_t segment_size)
{
    return choose(tails, timeline, from, segment_size, NULL);
}

static label name_of(const tail_span *span)
{
    return segment_name(span->timeline, span->from, span->segment_size);
}

static err *route_of(archive *a, const tail_span *span, wal_route *route)
{
    wal_name name;
    wal_name_parse(name_of(span).text, &name);
    return archive_route(a, &name, route);
}

err *tails_find(archive *a, const tail_span *span, tail_list *out)
{
    wal_route route;
    TRY(route_of(a, span, &route));
    return route.holder ? tails_list_after(route.holder, span->timeline, span->from, out) : NULL;
}

typedef struct {
    archive *holder;
    const tail_span *span;
    sink out;
    lsn written;
    hasher *of_tails, *of_whole; /* from `from` up to where the tails ended */
    lsn whole_at;                /* how far the whole segment has been read */
} assembly;

typedef struct {
    const tail_object *tail;
    uint8_t *wal;
} loaded_tail;

static err *load_tail(void *holder, size_t index, void *loaded)
{
    loaded_tail *p = (loaded_tail *)loaded + index;
    p->wal = mem_alloc(p->tail->end - p->tail->begin);
    return tail_load(holder, p->tail, p->wal);
}

static err *rival_writers(const assembly *as)
{
    return err_hint(err_new(ERR_CORRUPT, "the tails of segment %s disagree with other WAL of that name",
                            name_of(as->span).text),
                    "two servers have written the same timeline into this archive");
}

/* Chosen tails overlap only the one before them. */
static err *write_tail(assembly *as, const loaded_tail *before, const loaded_tail *p)
{
    const tail_object *tail = p->tail;
    lsn shared = before ? MAX(before->tail->begin, tail->begin) : 0;
    if (before && memcmp(before->wal + (shared - before->tail->begin), p->wal + (shared - tail->begin),
                         before->tail->end - shared) != 0)
        return rival_writers(as);
    const uint8_t *fresh = p->wal + (as->written - tail->begin);
    size_t length = tail->end - as->written;
    as->written = tail->end;
    hasher_add(as->of_tails, fresh, length);
    return sink_write(as->out, fresh, length);
}

static err *load_and_write(assembly *as, loaded_tail *loaded, size_t count)
{
    unsigned readers = READERS_PER_CONNECTION * archive_engine(as->holder)->size.download_connections;
    for (size_t first = 0, last = 0; first < count; first = last) {
        while (last < count && loaded[last].tail->end - loaded[first].tail->begin <= WAVE_BYTES)
            last++;
        TRY(run_for_each(readers, loaded + first, last - first, load_tail, as->holder));
        for (size_t i = first; i < last; i++) {
            TRY(write_tail(as, i > 0 ? &loaded[i - 1] : NULL, &loaded[i]));
            if (i == 0)
                continue;
            free(loaded[i - 1].wal);
            loaded[i - 1].wal = NULL;
        }
    }
    return NULL;
}

static err *write_tails(assembly *as, const tail_list *chosen)
{
    AUTO_FREE loaded_tail *loaded = mem_zeroed(chosen->count, sizeof(loaded_tail));
    for (size_t i = 0; i < chosen->count; i++)
        loaded[i].tail = &chosen->items[i];
    err *e = load_and_write(as, loaded, chosen->count);
    for (size_t i = 0; i < chosen->count; i++)
        free(loaded[i].wal);
    /* The receiver removes tails once their segment is whole. */
    return err_ignore(ERR_NOT_FOUND, e);
}

static err *continue_from_whole(void *context, const void *data, size_t length)
{
    assembly *as = context;
    lsn begin = as->whole_at, end = begin + length;
    size_t unwanted = CLAMP(as->span->from, begin, end) - begin,
           known = CLAMP(as->written, begin, end) - begin;
    as->whole_at = end;
    hasher_add(as->of_whole, (const char *)data + unwanted, known - unwanted);
    return known < length ? sink_write(as->out, (const char *)data + known, length - known) : NULL;
}

/* Sets `whole` if the rest came from the whole segment. */
static err *assemble(assembly *as, const tail_list *found, bool *whole)
{
    const tail_span *span = as->span;
    AUTO_TAILS tail_list chosen = {0};
    lsn reach = choose(found, span->timeline, span->from, span->segment_size, &chosen);
    if (reach >= span->needed)
        TRY(write_tails(as, &chosen));
    lsn limit = as->whole_at + span->segment_size;
    err *e = wal_object_read(as->holder, name_of(span).text, (sink){continue_from_whole, as});
    *whole = !e;
    if (!err_is(e, ERR_NOT_FOUND) || reach < span->needed)
        return e;
    err_free(e);
    if (as->written < reach)
        return err_new(ERR_TRANSIENT, "a tail of segment %s was removed while it was being read",
                       name_of(span).text);
    return sink_write_zeros(as->out, limit - as->written);
}

err *tails_assemble(archive *a, const tail_span *span, const tail_list *found, sink out)
{
    AUTO_TAILS tail_list listed = {0};
    wal_route route;
    TRY(route_of(a, span, &route));
    if (!route.holder)
        return err_new(ERR_NOT_FOUND, "%s is no part of branch %s", name_of(span).text,
                       archive_branch_name(a));
    if (!found)
        TRY(tails_find(a, span, &listed));
    blanker cut = {out, MAX(route.usable_until, span->from) - span->from};
    assembly as = {.holder = route.holder,
                   .span = span,
                   .out = blanker_sink(&cut),
                   .written = span->from,
                   .of_tails = hasher_new(),
                   .of_whole = hasher_new(),
                   .whole_at = segment_start(span->from, span->segment_size)};
    bool whole = false;
    err *e = assemble(&as, found ? found : &listed, &whole);
    bool agree = digest_equal(hasher_finish(as.of_tails), hasher_finish(as.of_whole));
    return !e && whole && !agree ? rival_writers(&as) : e;
}
