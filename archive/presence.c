#include "archive/presence.h"

#include <inttypes.h>
#include <string.h>

#include "archive/record.h"
#include "archive/state.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"

#define PRESENCE_PREFIX TERMS_FOLDER "primary-"
#define QUESTION_KEY TERMS_FOLDER "question"
#define OBJECT_LIMIT (64 * KIB)
#define POLL_SECONDS 0.1

static label presence_key(timeline_id timeline)
{
    return label_of(PRESENCE_PREFIX "%u", timeline);
}

static err *write_with_nonce(archive *a, const char *key, json_t *record, uint64_t *nonce)
{
    AUTO_BUF buf text = {0};
    json_object_set_new(record, "nonce", json_sprintf("%016" PRIx64, random64()));
    record_print(record, RECORD_COMPACT, &text);
    *nonce = hash64(text.data, text.length, 0);
    err *e = store_replace(a->store, key, text.data, text.length);
    return err_is(e, ERR_DENIED) ? err_hint(e, TERMS_POLICY_HINT) : e;
}

/* The nonce is a hash of the bytes, so even an object that cannot be parsed shows that it was written again.
 */
static err *read_with_nonce(archive *a, const char *key, buf *text, uint64_t *nonce)
{
    err *e = err_ignore(ERR_CORRUPT, store_get_fresh(a->store, key, OBJECT_LIMIT, text));
    *nonce = e ? 0 : hash64(buf_text(text), text->length, 0);
    return err_ignore(ERR_NOT_FOUND, e);
}

err *presence_write(archive *a, presence *p)
{
    AUTO_JSON json_t *record =
        json_pack("{sb sb}", "running", p->is_running || p->is_shared, "shared", p->is_shared);
    server_place_put(&p->server, record);
    if (p->archived_until)
        json_object_set_new(record, "archived_until", json_string(format_lsn(p->archived_until).text));
    uint64_t nonce = 0;
    TRY(write_with_nonce(a, presence_key(p->timeline).text, record, &nonce));
    p->nonce = nonce;
    return NULL;
}

err *presence_read(archive *a, timeline_id timeline, presence *out)
{
    AUTO_BUF buf text = {0};
    AUTO_JSON json_t *record = NULL;
    *out = (presence){.timeline = timeline};
    TRY(read_with_nonce(a, presence_key(timeline).text, &text, &out->nonce));
    err_free(json_parse(&text, &record));
    out->server = server_place_get(record);
    out->is_shared = json_is_true(json_object_get(record, "shared"));
    const char *until = json_member_text(record, "archived_until");
    err_free(until ? parse_lsn(until, &out->archived_until) : NULL);
    out->is_running = out->nonce && !json_is_false(json_object_get(record, "running"));
    return NULL;
}

static err *read_listed(void *a, size_t index, void *items)
{
    presence *p = (presence *)items + index;
    return presence_read(a, p->timeline, p);
}

err *presences_load(archive *a, presences *out)
{
    AUTO_LISTING store_listing listing = {0};
    TRY(store_list(a->store, &(store_query){.prefix = PRESENCE_PREFIX}, &listing));
    VEC_EACH (object, &listing) {
        timeline_id timeline = (timeline_id)strtoul(object->key + strlen(PRESENCE_PREFIX), NULL, 10);
        if (text_equal(object->key, presence_key(timeline).text))
            VEC_PUSH(out, (presence){timeline});
    }
    return run_for_each(a->engine->size.download_connections, out->items, out->count, read_listed, a);
}

static void add_unless_replaced(const term_book *book, timeline_id also, const presence *p, presences *out)
{
    if (p->timeline == also || !term_book_replacement(book, p->timeline))
        VEC_PUSH(out, (presence){p->timeline, server_place_copy(&p->server), true, .nonce = p->nonce});
}

void presences_select_running(const presences *all, const term_book *book, timeline_id also, presences *out)
{
    /* The latest term may be so new that its watcher has not written yet. */
    const term *latest = book->terms.count ? VEC_LAST(&book->terms) : NULL;
    timeline_id unwritten = latest && latest->is_watched ? latest->timeline : 0;
    VEC_EACH (p, all) {
        if (p->is_running)
            add_unless_replaced(book, also, p, out);
        if (p->timeline == unwritten && p->nonce)
            unwritten = 0;
    }
    if (unwritten)
        add_unless_replaced(book, also, &(presence){unwritten}, out);
}

err *presences_find_running(archive *a, const term_book *book, timeline_id also, presences *out)
{
    AUTO_PRESENCES presences all = {0};
    TRY(presences_load(a, &all));
    presences_select_running(&all, book, also, out);
    return NULL;
}

uint64_t presences_digest(const presences *list)
{
    uint64_t sum = 0;
    VEC_EACH (p, list)
        sum += hash64(&p->nonce, sizeof p->nonce, p->timeline);
    return sum;
}

void presences_free(presences *list)
{
    VEC_EACH (p, list)
        server_place_free(&p->server);
    VEC_FREE(list);
}

err *question_read(archive *a, uint64_t *id)
{
    AUTO_BUF buf text = {0};
    return read_with_nonce(a, QUESTION_KEY, &text, id);
}

static err *collect_answers(archive *a, presences *running, presences *alive)
{
    AUTO_PRESENCES presences now = {0};
    VEC_EACH (p, running)
        VEC_PUSH(&now, (presence){p->timeline});
    TRY(run_for_each(a->engine->size.download_connections, now.items, now.count, read_listed, a));
    size_t silent = 0;
    for (size_t i = 0; i < now.count; i++) {
        presence *before = &running->items[i], *p = &now.items[i];
        if (p->nonce == before->nonce || !p->nonce) {
            running->items[silent++] = *before;
            continue;
        }
        server_place_free(&before->server);
        if (p->is_running)
            VEC_PUSH(alive, (presence){p->timeline, server_place_copy(&p->server), true, .nonce = p->nonce});
    }
    running->count = silent;
    return NULL;
}

err *question_ask(archive *a, answers_awaited awaited, presences *running, presences *alive)
{
    if (running->count == 0)
        return NULL;
    AUTO_JSON json_t *record = json_object();
    uint64_t id = 0;
    TRY(write_with_nonce(a, QUESTION_KEY, record, &id));
    log_debug("asking whether the primary of timeline %u is alive", VEC_LAST(running)->timeline);
    for (double until = clock_elapsed() + ANSWER_SECONDS; running->count > 0 && clock_elapsed() < until;) {
        TRY(cancel_sleep(MIN(POLL_SECONDS, until - clock_elapsed())));
        TRY(collect_answers(a, running, alive));
        if (alive->count > 0 && awaited == AWAIT_FIRST_ANSWER)
            break;
    }
    return NULL;
}
