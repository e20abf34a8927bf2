#include "archive/terms.h"

#include <inttypes.h>
#include <string.h>

#include "archive/record.h"
#include "archive/state.h"
#include "archive/united.h"
#include "base/log.h"
#include "base/text.h"
#include "base/when.h"

#define TERM_DIGITS 10
#define TERM_SUFFIX ".json"
#define SPLIT_PREFIX TERMS_FOLDER "split-"
#define TERM_LIMIT MIB
/* Older terms are not read. They describe timelines that expired long ago. */
#define MOST_TERMS_READ 1000

static const char *const origin_names[] = {[TERM_OBSERVED] = "observed",
                                           [TERM_VACANT] = "vacant",
                                           [TERM_REPLACED] = "replaced",
                                           [TERM_RESOLVED] = "resolved"};

static label term_key(uint64_t number)
{
    return label_of(TERMS_FOLDER "%0*" PRIu64 TERM_SUFFIX, TERM_DIGITS, number);
}

/* 0 if the key is no term's. */
static uint64_t number_in_key(const char *key)
{
    uint64_t number =
        text_starts_with(key, TERMS_FOLDER) ? strtoull(key + strlen(TERMS_FOLDER), NULL, 10) : 0;
    return text_equal(key, term_key(number).text) ? number : 0;
}

bool term_key_is_lasting(const char *key)
{
    return number_in_key(key) || text_starts_with(key, SPLIT_PREFIX);
}

static bool member_timeline(const json_t *object, const char *key, timeline_id *out)
{
    uint64_t number = 0;
    json_member_u64(object, key, &number);
    *out = number <= UINT32_MAX ? (timeline_id)number : 0;
    return *out > 0;
}

json_t *timeline_heads_json(const timeline_heads *heads)
{
    json_t *array = json_array();
    VEC_EACH (head, heads)
        json_array_append_new(array, json_pack("{sI ss}", "timeline", (json_int_t)head->timeline, "end",
                                               format_lsn(head->end).text));
    return array;
}

err *timeline_heads_parse(const json_t *array, timeline_heads *out)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        timeline_head head = {0};
        const char *end = json_member_text(json_array_get(array, i), "end");
        if (!end || !member_timeline(json_array_get(array, i), "timeline", &head.timeline))
            return err_new(ERR_CORRUPT, "a head lacks a field");
        TRY(err_as(ERR_CORRUPT, parse_lsn(end, &head.end)));
        VEC_PUSH(out, head);
    }
    return NULL;
}

err *term_decode(const json_t *record, term *out)
{
    const char *began = json_member_text(record, "began");
    for (term_origin origin = TERM_OBSERVED; origin <= TERM_RESOLVED; origin++)
        if (text_equal(json_member_text(record, "origin"), origin_names[origin]))
            out->origin = origin;
    out->server = server_place_get(record);
    json_member_u64(record, "token", &out->token);
    member_timeline(record, "beside_timeline", &out->beside);
    out->is_watched = json_is_true(json_object_get(record, "watched"));
    out->clock_offset = json_integer_value(json_object_get(record, "clock_offset_us"));
    if (out->origin == TERM_UNREADABLE || !member_timeline(record, "timeline", &out->timeline) ||
        !member_timeline(record, "newest_timeline", &out->newest) ||
        out->clock_offset > LARGEST_CLOCK_OFFSET || out->clock_offset < -LARGEST_CLOCK_OFFSET)
        return err_new(ERR_CORRUPT, "a field is missing or impossible");
    TRY(began ? err_as(ERR_CORRUPT, parse_instant(began, &out->began)) : NULL);
    return timeline_heads_parse(json_object_get(record, "heads"), &out->heads);
}

void term_free(term *t)
{
    server_place_free(&t->server);
    VEC_FREE(&t->heads);
}

/* A damaged term is skipped, so that the archive stays usable: the WAL still shows any split. */
static err *read_term(void *context, size_t index, void *terms)
{
    archive *a = context;
    term *t = (term *)terms + index;
    label key = term_key(t->number);
    AUTO_JSON json_t *record = NULL;
    err *e = record_get(a->store, key.text, TERM_LIMIT, &record);
    if (!e)
        e = store_name_object(a->store, key.text, term_decode(record, t));
    if (!err_is(e, ERR_CORRUPT) && !err_is(e, ERR_NOT_FOUND))
        return e;
    log_and_free(LOG_WARNING, err_wrap(e, "ignoring a term"));
    term_free(t);
    *t = (term){.number = t->number};
    return NULL;
}

static label split_key(const term_book *book, noted_split split)
{
    const term *resolution = term_book_resolution(book);
    return label_of(SPLIT_PREFIX "%" PRIu64 "-%u-%u", resolution ? resolution->number : 0, split.older,
                    split.newer);
}

static void read_split(term_book *book, const char *key)
{
    char *rest = text_starts_with(key, SPLIT_PREFIX) ? strchr(key + strlen(SPLIT_PREFIX), '-') : NULL;
    noted_split split = {0};
    if (rest)
        split.older = (timeline_id)strtoul(rest + 1, &rest, 10);
    if (rest && *rest)
        split.newer = (timeline_id)strtoul(rest + 1, NULL, 10);
    if (text_equal(key, split_key(book, split).text))
        VEC_PUSH(&book->splits, split);
}

err *term_book_load(archive *a, term_book *out)
{
    AUTO_LISTING store_listing listing = {0};
    *out = (term_book){0};
    TRY(store_list(a->store, &(store_query){.prefix = TERMS_FOLDER}, &listing));
    VEC_EACH (object, &listing)
        if (number_in_key(object->key))
            VEC_PUSH(&out->terms, (term){.number = number_in_key(object->key)});
    size_t count = MIN(out->terms.count, MOST_TERMS_READ);
    if (count > 0)
        TRY(run_for_each(a->engine->size.download_connections, out->terms.items + out->terms.count - count,
                         count, read_term, a));
    VEC_EACH (object, &listing)
        read_split(out, object->key);
    return NULL;
}

void term_book_free(term_book *book)
{
    VEC_EACH (t, &book->terms)
        term_free(t);
    VEC_FREE(&book->terms);
    VEC_FREE(&book->splits);
}

uint64_t term_book_last_number(const term_book *book)
{
    return book->terms.count ? VEC_LAST(&book->terms)->number : 0;
}

const term *term_book_resolution(const term_book *book)
{
    const term *found = NULL;
    VEC_EACH (t, &book->terms)
        found = t->origin == TERM_RESOLVED ? t : found;
    return found;
}

const term *term_book_find(const term_book *book, timeline_id timeline)
{
    const term *found = NULL;
    VEC_EACH (t, &book->terms)
        found = t->timeline == timeline && t->origin != TERM_RESOLVED ? t : found;
    return found;
}

/* A timeline above the term's `newest` began after it, in a failover, and so was not replaced by it. */
const term *term_book_replacement(const term_book *book, timeline_id timeline)
{
    const term *last = NULL;
    VEC_EACH (t, &book->terms)
        last = t->origin > TERM_OBSERVED ? t : last;
    return last && timeline != last->timeline && timeline <= last->newest ? last : NULL;
}

err *term_book_check_not_replaced(const term_book *book, timeline_id timeline)
{
    const term *by = term_book_replacement(book, timeline);
    if (!by)
        return NULL;
    AUTO_FREE char *place = server_place_describe(&by->server);
    label when = format_when(by->began + by->clock_offset);
    err *e = by->origin == TERM_RESOLVED
                 ? err_new(ERR_CONFLICT, "timeline %u was given up at %s, in favour of timeline %u", timeline,
                           when.text, by->timeline)
                 : err_new(ERR_CONFLICT, "the primary of timeline %u was replaced at %s, by a server on %s",
                           timeline, when.text, place);
    return err_hint(e, "stop this server; if it is the cluster after all, run `wal-c resolve --keep %u`",
                    timeline);
}

err *term_take(archive *a, term *t)
{
    t->clock_offset = store_read_clock(a->store).offset;
    t->newest = MAX(t->newest, t->timeline);
    AUTO_JSON json_t *record =
        json_pack("{ss sI sI sb so sI so}", "origin", origin_names[t->origin], "timeline",
                  (json_int_t)t->timeline, "newest_timeline", (json_int_t)t->newest, "watched", t->is_watched,
                  "began", json_text(t->began ? format_instant(t->began).text : NULL), "clock_offset_us",
                  (json_int_t)t->clock_offset, "heads", timeline_heads_json(&t->heads));
    server_place_put(&t->server, record);
    if (t->beside)
        json_object_set_new(record, "beside_timeline", json_integer(t->beside));
    if (t->token)
        json_object_set_new(record, "token", json_u64(t->token));
    err *e = record_create(a->store, term_key(t->number).text, record, RECORD_INDENTED_WITH_NEWLINE);
    return err_is(e, ERR_DENIED) ? err_hint(e, TERMS_POLICY_HINT) : e;
}

typedef struct {
    archive *united;
    label key;
    buf text;
} spread_term;

static err *create_in_member(archive *member, void *argument)
{
    const spread_term *t = argument;
    store *s = archive_member_home(t->united, member)->store;
    AUTO_BUF buf there = {0};
    /* The quick handle finds out whether the member answers at all. */
    err *e = store_get_fresh(member->store, t->key.text, TERM_LIMIT, &there);
    if (err_is(e, ERR_NOT_FOUND)) {
        err_free(e);
        e = store_create_bytes(s, t->key.text, t->text.data, t->text.length);
        if (err_is(e, ERR_DENIED) || err_is_full(e)) {
            log_and_free(LOG_WARNING,
                         err_wrap(e, "nothing stops an earlier primary from using this archive"));
            return NULL;
        }
        if (!err_is(e, ERR_CONFLICT))
            return e;
        err_free(e);
        e = store_get_fresh(s, t->key.text, TERM_LIMIT, &there);
    }
    if (e || text_equal(buf_text(&there), buf_text(&t->text)))
        return e;
    return err_hint(err_new(ERR_CONFLICT, "another server has taken the same term in %s", store_location(s)),
                    "`wal-c resolve` shows the servers");
}

err *term_spread(archive *a, uint64_t number)
{
    if (!archive_is_united(a))
        return NULL;
    spread_term t = {a, term_key(number)};
    err *e = store_get(a->store, t.key.text, TERM_LIMIT, &t.text);
    if (!e)
        e = archive_each_member(a, create_in_member, &t);
    buf_free(&t.text);
    return e;
}

err *term_exists(archive *a, uint64_t number, bool *exists)
{
    AUTO_BUF buf text = {0};
    err *e = err_ignore(ERR_CORRUPT, store_get_fresh(a->store, term_key(number).text, TERM_LIMIT, &text));
    *exists = !e;
    return err_ignore(ERR_NOT_FOUND, e);
}

err *term_book_note_split(archive *a, const term_book *book, noted_split split)
{
    VEC_EACH (noted, &book->splits)
        if (noted->older == split.older && noted->newer == split.newer)
            return NULL;
    return err_ignore(ERR_CONFLICT, store_create_bytes(a->store, split_key(book, split).text, "\n", 1));
}
