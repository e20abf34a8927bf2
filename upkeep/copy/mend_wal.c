#include "upkeep/copy/mend_wal.h"

#include "backup/catalog/readings.h"

typedef struct {
    const copy_pair *pair;
    const content_rules *rules;
} mender;

static err *inspect(archive *a, const mender *m, const char *key, content_verdict *out)
{
    return content_read(a, key, m->rules, trimmer_sink(&(trimmer){.kept = 0}), out);
}

static void record(const mender *m, const doubted_object *d, const content_verdict *copy)
{
    stored_finding finding;
    if (!content_wal_finding(d->copy->key, m->rules->segment_size, &finding))
        return;
    finding.problem = copy->problem;
    if (content_is_bad(copy) && !d->is_known_damaged)
        reading_found_damaged_wal(m->pair->to, &finding);
    else if (copy->state == CONTENT_SOUND && d->is_known_damaged)
        reading_clears_wal(m->pair->to, &finding);
}

/* Without reading the content, only an object that is cut short is sure to be the worse of the two. */
static err *decide_unread(const mender *m, doubted_object *d, content_state state)
{
    const char *key = d->copy->key;
    stored_relation relation;
    wal_name name;
    TRY(copy_compare(m->pair, key, &relation));
    d->must_be_replaced = relation == STORED_CUT_SHORT;
    if (d->must_be_replaced || state == CONTENT_PLAIN || (relation == STORED_EQUAL && !d->is_known_damaged))
        return NULL;
    if (content_wal_name(key, &name) && name.kind == WAL_TIMELINE_HISTORY)
        return copy_differs(m->pair, key);
    copy_note_problem(m->pair, str_format("%s/%s %s, and cannot be mended without the key",
                                          archive_location(m->pair->to), key,
                                          d->is_known_damaged ? "is damaged" : "differs from the source's"));
    return NULL;
}

static err *decide(const mender *m, doubted_object *d, content_verdict *copy, content_verdict *original)
{
    const char *key = d->copy->key;
    TRY(inspect(m->pair->to, m, key, copy));
    if (copy->state == CONTENT_NEEDS_KEY || copy->state == CONTENT_PLAIN)
        return decide_unread(m, d, copy->state);
    d->must_be_replaced = content_is_bad(copy);
    if (d->must_be_replaced) {
        record(m, d, copy);
        return NULL;
    }
    /* Equal WAL can be stored in other bytes, as when the source's was put back from elsewhere. */
    TRY(inspect(m->pair->from, m, key, original));
    if (original->state != CONTENT_SOUND || digest_equal(original->content, copy->content)) {
        record(m, d, copy);
        return NULL;
    }
    d->must_be_replaced = d->is_known_damaged;
    return d->must_be_replaced ? NULL : copy_differs(m->pair, key);
}

static instant state_of(const doubted_object *d)
{
    return d->original->modified + d->copy->modified + d->is_known_damaged;
}

static err *examine(void *context, size_t index, void *items)
{
    const mender *m = context;
    doubted_object *d = (doubted_object *)items + index;
    content_verdict copy = {0}, original = {0};
    if (copy_is_settled(m->pair, d->copy->key, state_of(d)))
        return NULL;
    err *e = err_ignore(ERR_NOT_FOUND, decide(m, d, &copy, &original));
    if (!e && !d->must_be_replaced && d->original->size != d->copy->size)
        copy_settle(m->pair, d->copy->key, state_of(d));
    free(copy.problem);
    free(original.problem);
    return e;
}

err *mend_wal_choose(const copy_pair *pair, const content_rules *rules, doubted_objects *doubted,
                     copy_items *items)
{
    TRY(run_for_each(4, doubted->items, doubted->count, examine, &(mender){pair, rules}));
    VEC_EACH (d, doubted)
        if (d->must_be_replaced)
            VEC_PUSH(items, (copy_item){d->original, .replaces = true});
    return NULL;
}
