#include "storage/union.h"

#include <string.h>

#include "base/task.h"
#include "base/text.h"
#include "storage/store_impl.h"

/* If no member answers, they are asked again, since the owner may then try those that it passed over. */
#define ROUNDS 2

typedef struct {
    store base;
    store *first;
    union_members members;
} store_union;

static const union_members *members_of(const store *s)
{
    return &((const store_union *)s)->members;
}

static key_rule rule_of(const store *s, const char *key)
{
    return members_of(s)->rule(members_of(s)->context, key);
}

static bool is_joined(const store *s, const char *key)
{
    return rule_of(s, key) == KEY_IN_ANY || rule_of(s, key) == KEY_SPREAD;
}

static err *ask(const store *s, size_t member, const char *key, store_call call, void *argument,
                bool *answered)
{
    *answered = false;
    return members_of(s)->ask(members_of(s)->context, member, key, call, argument, answered);
}

static err *ask_all(const store *s, store_call call, void *argument)
{
    for (size_t i = 0; i < members_of(s)->count; i++)
        TRY(ask(s, i, NULL, call, argument, &(bool){false}));
    return NULL;
}

static err *nobody_answered(void)
{
    return err_new(ERR_TRANSIENT, "none of its stores answers");
}

/* Asks the members in turn, until one has the key or its ERR_NOT_FOUND is final. */
static err *ask_in_turn(const store *s, const char *key, store_call call, void *argument)
{
    err *absent = NULL;
    size_t count = members_of(s)->count;
    for (size_t turn = 0; turn < ROUNDS * count && !(turn == count && absent); turn++) {
        bool answered = false;
        err *e = ask(s, turn % count, key, call, argument, &answered);
        if (err_is(e, ERR_NOT_FOUND) && is_joined(s, key)) {
            absent = err_first(absent, e);
        } else if (e || answered) {
            err_free(absent);
            return e;
        }
    }
    return absent ? absent : nobody_answered();
}

typedef struct {
    const char *key;
    uint64_t offset, length, *object_size;
    sink out;
    bool has_begun;
    err *refusal; /* of `out`, which is no failure of the member's */
} reading;

static err *pass_on(void *context, const void *data, size_t length)
{
    reading *r = context;
    r->has_begun = true;
    r->refusal = sink_write(r->out, data, length);
    return r->refusal ? err_new(ERR_ENOUGH, "the content was refused") : NULL;
}

/* Another member's bytes may differ, so a read that broke off cannot be resumed there. */
static err *read_member(store *member, void *argument)
{
    reading *r = argument;
    if (r->has_begun)
        return err_new(ERR_CHANGED, "its store failed during the read");
    return member->ops->read(member, r->key, r->offset, r->length, (sink){pass_on, r}, r->object_size);
}

static err *union_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                       uint64_t *object_size)
{
    reading r = {key, offset, length, NULL, out};
    r.object_size = object_size;
    err *e = ask_in_turn(s, key, read_member, &r);
    return err_first(r.refusal, e);
}

static err *require_key(store *member, void *key)
{
    bool exists = false;
    TRY(member->ops->exists(member, key, &exists));
    return exists ? NULL : err_new(ERR_NOT_FOUND, "it is absent");
}

static err *union_exists(store *s, const char *key, bool *exists)
{
    err *e = ask_in_turn(s, key, require_key, (void *)key);
    *exists = !e;
    return err_ignore(ERR_NOT_FOUND, e);
}

typedef struct {
    const store_query *query;
    store_listing listing;
    bool answered;
} member_listing;

static err *list_member(store *member, void *argument)
{
    member_listing *l = argument;
    store_listing_free(&l->listing);
    err *e = member->ops->list(member, l->query, &l->listing);
    if (e)
        store_listing_free(&l->listing);
    return e;
}

static err *ask_for_listing(void *s, size_t member, void *listings)
{
    member_listing *l = (member_listing *)listings + member;
    return ask(s, member, l->query->prefix, list_member, l, &l->answered);
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(((const store_object *)a)->key, ((const store_object *)b)->key);
}

/* Of a key that both have, the entry in `into` stays. */
static void merge(store_listing *into, const store_listing *more)
{
    VEC_SORT(into, compare_keys);
    size_t known = into->count;
    VEC_EACH (object, more) {
        if (store_listing_find(&(store_listing){into->items, known}, object->key))
            continue;
        VEC_PUSH(into, *object);
        VEC_LAST(into)->key = str_copy(object->key);
    }
}

static err *union_list(store *s, const store_query *query, store_listing *out)
{
    if (!is_joined(s, query->prefix)) {
        member_listing only = {query};
        err *e = ask_in_turn(s, query->prefix, list_member, &only);
        *out = only.listing;
        return e;
    }
    size_t count = members_of(s)->count;
    AUTO_FREE member_listing *listings = mem_zeroed(count, sizeof(member_listing));
    bool answered = false;
    for (size_t i = 0; i < count; i++)
        listings[i].query = query;
    err *e = NULL;
    for (int round = 0; round < ROUNDS && !e && !answered; round++) {
        e = run_for_each((unsigned)count, listings, count, ask_for_listing, s);
        for (size_t i = 0; i < count; i++)
            answered |= listings[i].answered;
    }
    for (size_t i = 0; i < count; i++) {
        merge(out, &listings[i].listing);
        store_listing_free(&listings[i].listing);
    }
    return e || answered ? e : nobody_answered();
}

typedef struct {
    const char *key;
    const struct iovec *buffers;
    size_t count;
    bool overwrite;
    bool was_taken; /* by some member */
    err *refusal;
} writing;

static err *write_member(store *member, void *argument)
{
    const writing *w = argument;
    return member->ops->write(member, w->key, w->buffers, w->count, w->overwrite);
}

/* A member that may be read but not written has not failed. */
static err *offer_to_member(store *member, void *argument)
{
    writing *w = argument;
    err *e = write_member(member, w);
    w->was_taken |= !e;
    if (err_is(e, ERR_TRANSIENT) || err_is(e, ERR_CANCELLED))
        return e;
    w->refusal = err_first(w->refusal, e);
    return NULL;
}

static err *writer_of(const store *s, const char *key, store **out)
{
    return members_of(s)->writer(members_of(s)->context, key, out);
}

static err *union_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite)
{
    writing w = {key, buffers, count, overwrite};
    store *writer = NULL;
    if (rule_of(s, key) != KEY_IN_ALL) {
        TRY(writer_of(s, key, &writer));
        return write_member(writer, &w);
    }
    err *e = ask_all(s, offer_to_member, &w);
    e = err_first(w.refusal, e);
    return e || w.was_taken ? err_ignore_if(w.was_taken, e) : nobody_answered();
}

static err *remove_from_member(store *member, void *keys)
{
    return store_remove(member, keys);
}

static err *remove_if_allowed(store *member, void *keys)
{
    err *e = store_remove(member, keys);
    return err_ignore_if(!err_is(e, ERR_TRANSIENT) && !err_is(e, ERR_CANCELLED), e);
}

static err *union_remove(store *s, const strings *keys)
{
    AUTO_STRINGS strings spread = {0}, offered = {0}, own = {0};
    store *writer = NULL;
    VEC_EACH (key, keys) {
        key_rule rule = rule_of(s, *key);
        strings_add(rule == KEY_SPREAD ? &spread : rule == KEY_IN_ALL ? &offered : &own, str_copy(*key));
    }
    TRY(spread.count > 0 ? ask_all(s, remove_from_member, &spread) : NULL);
    TRY(offered.count > 0 ? ask_all(s, remove_if_allowed, &offered) : NULL);
    if (own.count == 0)
        return NULL;
    TRY(writer_of(s, own.items[0], &writer));
    return writer->ops->remove(writer, &own);
}

static err *abort_in_member(store *member, void *prefix)
{
    return member->ops->abort_uploads(member, prefix);
}

static err *union_abort_uploads(store *s, const char *prefix)
{
    store *writer = NULL;
    if (rule_of(s, prefix) == KEY_SPREAD)
        return ask_all(s, abort_in_member, (void *)prefix);
    TRY(writer_of(s, prefix, &writer));
    return abort_in_member(writer, (void *)prefix);
}

static err *prune_member(store *member, void *folder)
{
    store_prune_folder(member, folder);
    return NULL;
}

static void union_prune_folder(store *s, const char *folder)
{
    if (rule_of(s, folder) == KEY_SPREAD)
        err_free(ask_all(s, prune_member, (void *)folder));
    else
        store_prune_folder(((store_union *)s)->first, folder);
}

static err *forget_in_member(store *member, void *key)
{
    store_forget_cached(member, key);
    return NULL;
}

static void union_forget_cached(store *s, const char *key)
{
    err_free(ask_all(s, forget_in_member, (void *)key));
}

static err *read_member_clock(store *member, void *clock)
{
    if (!((store_clock *)clock)->is_known)
        *(store_clock *)clock = store_read_clock(member);
    return NULL;
}

static store_clock union_read_clock(store *s)
{
    store_clock clock = {0};
    err_free(ask_all(s, read_member_clock, &clock));
    return clock;
}

static err *union_read_lock(store *s, const char *key, object_lock *out)
{
    store *writer = NULL;
    TRY(writer_of(s, key, &writer));
    return writer->abilities.has_locks ? writer->ops->read_lock(writer, key, out) : NULL;
}

static err *union_extend_lock(store *s, const char *key, object_lock wanted)
{
    store *writer = NULL;
    TRY(writer_of(s, key, &writer));
    return writer->abilities.has_locks ? writer->ops->extend_lock(writer, key, wanted) : NULL;
}

static err *needs_one_store(void)
{
    return err_hint(err_new(ERR_INVALID, "that cannot be done to several stores at once"),
                    "name one with --target-storage");
}

static err *refuse_copy(store *s, const char *from, const char *to)
{
    (void)s, (void)from, (void)to;
    return needs_one_store();
}

typedef struct {
    multipart base;
    multipart *inner;
} union_upload;

static err *upload_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    store *writer = NULL;
    multipart *inner = NULL;
    TRY(writer_of(s, key, &writer));
    TRY(multipart_begin(writer, key, piece_size, &inner));
    union_upload *upload = NEW(union_upload);
    upload->inner = inner;
    *out = &upload->base;
    return NULL;
}

static err *upload_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    multipart *inner = ((union_upload *)m)->inner;
    return inner->store->ops->multipart_send(inner, number, buffers, count);
}

static err *upload_commit(multipart *m, unsigned piece_count)
{
    multipart *inner = ((union_upload *)m)->inner;
    inner->replaces = m->replaces;
    return multipart_commit(inner, piece_count);
}

/* Freeing the inner upload abandons it. */
static err *upload_abort(multipart *m)
{
    (void)m;
    return NULL;
}

static void upload_free(multipart *m)
{
    multipart_free(((union_upload *)m)->inner);
    free(m);
}

typedef struct {
    const store_query *query;
    store_versions *all;
} version_listing;

static err *list_member_versions(store *member, void *argument)
{
    const version_listing *l = argument;
    AUTO_VERSIONS store_versions own = {0};
    TRY(err_ignore(ERR_DENIED, store_list_versions(member, l->query, &own)));
    VEC_EACH (version, &own)
        VEC_PUSH(l->all, *version);
    own.count = 0;
    return NULL;
}

static err *union_list_versions(store *s, const store_query *query, store_versions *out)
{
    version_listing l = {query, out};
    if (!is_joined(s, query->prefix))
        return ask_in_turn(s, query->prefix, list_member_versions, &l);
    for (size_t i = 0; i < members_of(s)->count; i++)
        TRY(ask(s, i, query->prefix, list_member_versions, &l, &(bool){false}));
    return NULL;
}

static err *refuse_version_read(store *s, const char *key, const char *id, uint64_t offset, uint64_t length,
                                sink out, uint64_t *object_size)
{
    (void)s, (void)key, (void)id, (void)offset, (void)length, (void)out;
    *object_size = 0;
    return needs_one_store();
}

static err *refuse_version_removal(store *s, const store_version *version)
{
    (void)s, (void)version;
    return needs_one_store();
}

static err *union_read_protection(store *s, store_protection *out)
{
    return store_read_protection(((store_union *)s)->first, out);
}

static err *note_met_deleted(store *member, void *has_met)
{
    *(bool *)has_met |= store_has_met_deleted(member);
    return NULL;
}

static bool union_has_met_deleted(const store *s)
{
    bool has_met = false;
    err_free(ask_all(s, note_met_deleted, &has_met));
    return has_met;
}

static void union_close(store *s)
{
    members_of(s)->close(members_of(s)->context);
    free(s);
}

static const version_ops versions = {
    .list = union_list_versions,
    .read = refuse_version_read,
    .remove = refuse_version_removal,
    .read_protection = union_read_protection,
    .has_met_deleted = union_has_met_deleted,
};

static const store_ops operations = {
    .read = union_read,
    .exists = union_exists,
    .write = union_write,
    .copy = refuse_copy,
    .multipart_begin = upload_begin,
    .multipart_send = upload_send,
    .multipart_commit = upload_commit,
    .multipart_abort = upload_abort,
    .multipart_free = upload_free,
    .abort_uploads = union_abort_uploads,
    .list = union_list,
    .versions = &versions,
    .remove = union_remove,
    .read_lock = union_read_lock,
    .extend_lock = union_extend_lock,
    .read_clock = union_read_clock,
    .forget_cached = union_forget_cached,
    .prune_folder = union_prune_folder,
    .close = union_close,
};

store *store_open_union(store *first, union_members members)
{
    store_union *u = NEW(store_union);
    u->first = first;
    u->members = members;
    u->base.ops = &operations;
    u->base.rate = first->rate;
    u->base.abilities = first->abilities;
    u->base.identity = str_copy(first->identity);
    u->base.location = str_copy(first->location);
    return &u->base;
}

void *store_union_context(const store *s)
{
    return s->ops == &operations ? members_of(s)->context : NULL;
}
