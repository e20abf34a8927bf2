#include "upkeep/copy/objects.h"

#include <inttypes.h>

#include "base/log.h"
#include "storage/download.h"
#include "storage/upload.h"
#include "wal/objects/sealer.h"

void copy_totals_free(copy_totals *totals)
{
    strings_free(&totals->problems);
    strings_free(&totals->settled);
}

/* Takes over `text`. False if the list had it. */
static bool add_once(copy_totals *totals, strings *list, char *text)
{
    pthread_mutex_lock(&totals->lock);
    bool is_new = !strings_contain(list, text);
    if (is_new)
        strings_add(list, text);
    else
        free(text);
    pthread_mutex_unlock(&totals->lock);
    return is_new;
}

void copy_note_problem(const copy_pair *pair, char *problem)
{
    if (add_once(pair->totals, &pair->totals->problems, str_copy(problem)))
        log_warning("%s", problem);
    free(problem);
}

static char *settlement(const copy_pair *pair, const char *key, instant state)
{
    return str_format("%" PRId64 " %s/%s", state, archive_location(pair->to), key);
}

bool copy_is_settled(const copy_pair *pair, const char *key, instant state)
{
    pthread_mutex_lock(&pair->totals->lock);
    AUTO_FREE char *text = pair->totals->settled.count ? settlement(pair, key, state) : NULL;
    bool settled = text && strings_contain(&pair->totals->settled, text);
    pthread_mutex_unlock(&pair->totals->lock);
    return settled;
}

void copy_settle(const copy_pair *pair, const char *key, instant state)
{
    add_once(pair->totals, &pair->totals->settled, settlement(pair, key, state));
}

err *copy_list(archive *a, const store_query *query, bool (*is_wanted)(const char *key), store_listing *out)
{
    size_t kept = 0;
    TRY(store_list(archive_store(a), query, out));
    VEC_EACH (object, out) {
        if (is_wanted(object->key))
            out->items[kept++] = *object;
        else
            free(object->key);
    }
    out->count = kept;
    return NULL;
}

void copy_items_free(copy_items *items)
{
    VEC_EACH (item, items)
        free(item->verdict.problem);
    VEC_FREE(items);
}

err *copy_differs(const copy_pair *pair, const char *key)
{
    return err_hint(err_new(ERR_INVALID, "%s/%s differs from the one in %s", archive_location(pair->to), key,
                            archive_location(pair->from)),
                    "it was not overwritten; if a server archives there, copy to a new place");
}

typedef struct {
    hasher *hasher;
    uint64_t length, limit;
} hashed_prefix;

static err *hash_prefix(void *context, const void *data, size_t length)
{
    hashed_prefix *h = context;
    hasher_add(h->hasher, data, MIN(length, h->limit - MIN(h->limit, h->length)));
    h->length += length;
    return h->length > h->limit ? err_new(ERR_ENOUGH, "seen enough") : NULL;
}

/* Hashes at most `limit` bytes. `*length` is above that if the object goes on. */
static err *hash_stored(archive *a, const char *key, uint64_t limit, digest *out, uint64_t *length)
{
    hashed_prefix h = {hasher_new(), .limit = limit};
    err *e = err_ignore(ERR_ENOUGH,
                        download_object(archive_engine(a), archive_store(a), key, (sink){hash_prefix, &h}));
    *out = hasher_finish(h.hasher);
    *length = h.length;
    return e;
}

err *copy_compare(const copy_pair *pair, const char *key, stored_relation *out)
{
    digest copy, original;
    uint64_t copied = 0, whole = 0;
    *out = STORED_EQUAL;
    err *e = hash_stored(pair->to, key, UINT64_MAX, &copy, &copied);
    if (!e)
        e = hash_stored(pair->from, key, copied, &original, &whole);
    if (!e)
        *out = !digest_equal(copy, original) ? STORED_DIFFERENT
               : whole > copied              ? STORED_CUT_SHORT
                                             : STORED_EQUAL;
    return err_ignore(ERR_NOT_FOUND, e);
}

typedef struct {
    const copy_pair *pair;
    const content_rules *rules;
    copy_item *item;
    task_group *group;
    progress *bar;
    upload *upload;
    latch *previous, done;
    sink out; /* the upload, or the way to it through another key */
    uint64_t taken;
} transfer;

static err *pass_on(void *context, const void *data, size_t length)
{
    transfer *t = context;
    if (t->bar)
        progress_add(t->bar, length);
    t->taken += length;
    return sink_write(t->out, data, length);
}

/* ERR_ENOUGH if it is damaged. */
static err *read_checked(transfer *t)
{
    const store_object *object = t->item->object;
    archive *from = t->pair->from;
    err *e = content_read(from, object->key, t->rules, (sink){pass_on, t}, &t->item->verdict);
    t->item->vanished = err_is(e, ERR_NOT_FOUND);
    TRY(e);
    if (t->item->replaces ? content_is_bad(&t->item->verdict) : t->item->verdict.state == CONTENT_DAMAGED)
        return err_new(ERR_ENOUGH, "it is damaged");
    if (t->rules->changes_key && t->item->verdict.state == CONTENT_NEEDS_KEY)
        return err_new(ERR_ENOUGH, "it cannot be decrypted");
    if (t->taken != object->size)
        return err_new(ERR_TRANSIENT, "%s/%s has changed since it was listed", archive_location(from),
                       object->key);
    return NULL;
}

/* The codec "none" takes the encryption off, and puts it on, around bytes that stay compressed. */
static err *read_into_upload(transfer *t)
{
    t->out = upload_sink(t->upload);
    if (!t->rules->changes_key)
        return read_checked(t);
    sealer *sealed = sealer_new(archive_keys(t->pair->to), t->item->object->key, t->out);
    unwrapper *opened = unwrapper_new(archive_form_in(t->pair->from, CODEC_NONE), sealer_sink(sealed));
    t->out = unwrapper_sink(opened);
    err *e = read_checked(t);
    if (!e)
        e = unwrapper_finish(opened);
    /* One object that this host cannot decrypt must not hold up those that it can. */
    if (err_is(e, ERR_KEY)) {
        t->item->verdict.state = CONTENT_NEEDS_KEY;
        e = err_as(ERR_ENOUGH, e);
    }
    if (!e)
        e = sealer_finish(sealed);
    unwrapper_free(opened);
    sealer_free(sealed);
    return e;
}

static void count(const transfer *t)
{
    copy_totals *totals = t->pair->totals;
    totals->objects++;
    totals->bytes += t->item->object->size;
    totals->mended += t->item->replaces;
    totals->unchecked += t->item->verdict.state == CONTENT_NEEDS_KEY;
    if (t->item->replaces)
        log_info("replaced %s/%s, which was damaged", archive_location(t->pair->to), t->item->object->key);
}

static err *move_bytes(transfer *t)
{
    archive *to = t->pair->to;
    copy_item *item = t->item;
    const char *key = item->object->key;
    task_group group;
    TRY(cancel_check());
    group_begin(&group);
    t->upload = upload_new(archive_engine(to), archive_store(to), &group, key, item->object->size);
    if (item->replaces)
        upload_allow_replacing(t->upload);
    err *e = group_end(&group, upload_end(t->upload, read_into_upload(t)));
    item->stored = !e;
    if (!e)
        count(t);
    if (!err_is(e, ERR_CONFLICT))
        return err_ignore(item->vanished ? ERR_NOT_FOUND : ERR_ENOUGH, e);
    /* Another copy, or a server, was first. */
    stored_relation relation = STORED_EQUAL;
    err_free(e);
    TRY(t->pair->has_live_writer ? NULL : copy_compare(t->pair, key, &relation));
    item->stored = relation == STORED_EQUAL;
    return item->stored ? NULL : copy_differs(t->pair, key);
}

static err *run_transfer(void *task)
{
    transfer *t = task;
    group_fail(t->group, move_bytes(t));
    /* The thread takes no further object while an earlier one is unfinished. */
    if (t->previous)
        latch_wait(t->previous);
    latch_open(&t->done);
    return NULL;
}

err *copy_objects(const copy_pair *pair, const content_rules *rules, copy_items *items, unsigned window,
                  const char *activity)
{
    if (items->count == 0)
        return NULL;
    uint64_t size = 0;
    VEC_EACH (item, items)
        size += item->object->size;
    AUTO_FREE transfer *transfers = mem_zeroed(items->count, sizeof(transfer));
    progress *bar = activity ? progress_start(activity, size) : NULL;
    pool *threads = pool_new(window, 0);
    task_group group;
    group_begin(&group);
    for (size_t i = 0; i < items->count; i++) {
        transfers[i] = (transfer){
            pair, rules, &items->items[i], &group, bar, NULL, i > 0 ? &transfers[i - 1].done : NULL};
        pool_submit(threads, &group, run_transfer, &transfers[i]);
    }
    err *e = group_end(&group, NULL);
    pool_free(threads);
    progress_end(bar);
    return e;
}
