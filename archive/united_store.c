/*
 * The store of a united archive: which keys are looked for in all members, and where a write goes.
 *
 * A backup that failed in one failover storage may have been taken again in another, under the same name.
 * Their parts must never be mixed, so in a spread archive a backup's folder is that of the storage which has
 * its sentinel.
 */
#include <string.h>

#include "archive/findings.h"
#include "archive/lease_record.h"
#include "archive/terms.h"
#include "archive/united_members.h"
#include "base/text.h"
#include "storage/union.h"

#define NO_MEMBER SIZE_MAX

/* What follows the folder of a branch, whose name goes to `*branch` unless that is NULL. */
static const char *key_inside(const char *key, char **branch)
{
    const char *name = text_starts_with(key, BRANCH_FOLDER) ? key + strlen(BRANCH_FOLDER) : NULL;
    const char *end = name ? strchr(name, '/') : NULL;
    if (end && branch)
        *branch = str_copy_n(name, (size_t)(end - name));
    return end ? end + 1 : key;
}

static key_rule rule(void *context, const char *whole_key)
{
    const united *u = context;
    const char *key = key_inside(whole_key, NULL);
    bool is_content = text_starts_with(key, WAL_FOLDER) || text_starts_with(key, BACKUP_FOLDER) ||
                      text_starts_with(key, TAIL_FOLDER);
    if (u->scope == UNITE_SPREAD &&
        (is_content || text_starts_with(key, LEASE_FOLDER) || text_starts_with(key, FINDINGS_FOLDER)))
        return KEY_SPREAD;
    if (is_content || text_starts_with(key, TERMS_FOLDER))
        return KEY_IN_ANY;
    return text_starts_with(key, HOLD_PREFIX) ? KEY_IN_ALL : KEY_OF_FIRST;
}

/* The key of the sentinel of the backup that the key belongs to; NULL if it belongs to none. */
static char *sentinel_of(const char *key)
{
    const char *inside = key_inside(key, NULL);
    if (!text_starts_with(inside, BACKUP_FOLDER))
        return NULL;
    const char *end = strchr(inside + strlen(BACKUP_FOLDER), '/');
    if (end)
        return str_format("%.*s" SENTINEL_SUFFIX, (int)(end - key), key);
    return text_ends_with(key, SENTINEL_SUFFIX) ? str_copy(key) : NULL;
}

static err *require_key(archive *main, void *key)
{
    bool exists = false;
    TRY(store_exists(main->store, key, &exists));
    return exists ? NULL : err_new(ERR_NOT_FOUND, "it is absent");
}

/* The answer is kept, so that a sentinel which `delete` removes and puts back returns to its storage. */
static err *find_place(united *u, const char *key, size_t *place)
{
    AUTO_FREE char *sentinel = u->scope == UNITE_SPREAD ? sentinel_of(key) : NULL;
    *place = NO_MEMBER;
    if (!sentinel)
        return NULL;
    pthread_mutex_lock(&u->lock);
    VEC_EACH (known, &u->places)
        *place = text_equal(known->sentinel, sentinel) ? known->member : *place;
    pthread_mutex_unlock(&u->lock);
    for (size_t i = 0; i < u->count && *place == NO_MEMBER; i++) {
        bool answered = false;
        err *e = member_ask(u, &u->members[i], NULL, require_key, sentinel, &answered);
        if (e || !answered) {
            TRY(err_ignore(ERR_NOT_FOUND, e));
            continue;
        }
        *place = i;
        pthread_mutex_lock(&u->lock);
        VEC_PUSH(&u->places, (backup_place){str_copy(sentinel), i});
        pthread_mutex_unlock(&u->lock);
    }
    return NULL;
}

typedef struct {
    store_call call;
    void *argument;
} call_on_store;

static err *call_store(archive *main, void *argument)
{
    const call_on_store *c = argument;
    return c->call(main->store, c->argument);
}

static err *ask(void *context, size_t index, const char *key, store_call call, void *argument, bool *answered)
{
    united *u = context;
    member *m = &u->members[index];
    AUTO_FREE char *branch = NULL;
    size_t place = NO_MEMBER;
    bool shares = true;
    if (key && (rule(u, key) == KEY_IN_ANY || rule(u, key) == KEY_SPREAD)) {
        key_inside(key, &branch);
        TRY(member_shares_branch(u, m, branch, &shares));
        TRY(find_place(u, key, &place));
    }
    if (!shares || (place != NO_MEMBER && place != index))
        return NULL;
    return member_ask(u, m, NULL, call_store, &(call_on_store){call, argument}, answered);
}

static err *writer(void *context, const char *key, store **out)
{
    united *u = context;
    size_t place = NO_MEMBER;
    TRY(find_place(u, key, &place));
    member *m = &u->members[place == NO_MEMBER ? 0 : place];
    *out = m->patient.main->store;
    return err_wrap(member_silence(u, m), "the archive %s does not answer", m->name);
}

static void close_members(void *context)
{
    united_free(context);
}

store *united_store_open(united *u)
{
    return store_open_union(u->members[0].patient.main->store,
                            (union_members){u, u->count, rule, ask, writer, close_members});
}
