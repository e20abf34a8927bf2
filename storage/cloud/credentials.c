#include "storage/cloud/credentials.h"

#include "base/file.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"

/* Metadata services offer new credentials no later than this before the old ones end. */
#define RENEWAL_MARGIN (300 * MICROS_PER_SECOND)
#define SHORTEST_RENEWAL_INTERVAL (MICROS_PER_SECOND / 4)

struct credential_cache {
    credential_finder finder; /* belongs to the thread that is renewing */

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t renewed;
    credentials current; /* empty at first */
    instant renew_at;
    bool renewing;
};

bool credentials_equal(const credentials *a, const credentials *b)
{
    return text_equal(a->key_id, b->key_id) && text_equal(a->secret, b->secret) &&
           text_equal(a->token, b->token);
}

void credentials_free(credentials *c)
{
    free(c->key_id);
    free(c->secret);
    free(c->token);
    free(c->source);
    *c = (credentials){0};
}

static credentials copy_of(const credentials *c)
{
    return (credentials){str_copy(c->key_id), str_copy(c->secret), str_copy(c->token),
                         str_copy(c->source), c->expires,          c->renewable};
}

err *credentials_read_token(const char *path, char **out)
{
    AUTO_BUF buf content = {0};
    TRY(err_as(ERR_INVALID, file_read_all(path, &content)));
    const char *token = content.data ? text_trim(content.data) : "";
    if (!*token)
        return err_new(ERR_INVALID, "the token file \"%s\" is empty", path);
    *out = str_copy(token);
    return NULL;
}

credential_cache *credential_cache_of(credential_finder finder)
{
    credential_cache *cache = NEW(credential_cache);
    *cache = (credential_cache){
        .finder = finder, .lock = PTHREAD_MUTEX_INITIALIZER, .renewed = PTHREAD_COND_INITIALIZER};
    return cache;
}

void credential_cache_free(credential_cache *cache)
{
    if (!cache)
        return;
    credentials_free(&cache->current);
    cache->finder.free(cache->finder.context);
    pthread_cond_destroy(&cache->renewed);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

/* RENEWAL_MARGIN before the end, or halfway there if that is later, as for short-lived credentials. */
static instant next_renewal(instant expires, instant now)
{
    if (expires == 0)
        return INT64_MAX;
    instant left = expires - now;
    return now + MAX(left - MIN(left / 2, RENEWAL_MARGIN), SHORTEST_RENEWAL_INTERVAL);
}

static bool is_usable(const credential_cache *cache, instant now, const credentials *rejected)
{
    const credentials *current = &cache->current;
    if (!current->source || (rejected && credentials_equal(current, rejected)))
        return false;
    /* Those that seemed expired on arrival get their chance: it may be our clock that is wrong. */
    return now < cache->renew_at || now < current->expires;
}

/* Lets go of the lock meanwhile, so that other threads carry on with the old credentials. */
static err *renew(credential_cache *cache, const char *region, instant now, const credentials *rejected)
{
    cache->renewing = true;
    pthread_mutex_unlock(&cache->lock);
    credentials fresh = {0};
    instant offset = now - clock_now();
    err *e = cache->finder.find(cache->finder.context, region, offset, &fresh);
    now = clock_now() + offset;
    pthread_mutex_lock(&cache->lock);
    cache->renewing = false;
    pthread_cond_broadcast(&cache->renewed);

    if (!e) {
        log_debug("using credentials from %s", fresh.source);
        credentials_free(&cache->current);
        cache->current = fresh;
    } else {
        credentials_free(&fresh);
        if (err_is(e, ERR_CANCELLED) || !is_usable(cache, now, rejected))
            return e;
        log_and_free(LOG_WARNING, err_wrap(e, "keeping the credentials that end at %s",
                                           format_instant(cache->current.expires).text));
    }
    cache->renew_at = next_renewal(cache->current.expires, now);
    return NULL;
}

err *credential_cache_get(credential_cache *cache, const char *region, instant now,
                          const credentials *rejected, credentials *out)
{
    err *e = NULL;
    pthread_mutex_lock(&cache->lock);
    while (cache->renewing && !is_usable(cache, now, rejected) && !(e = cancel_check()))
        wait_briefly(&cache->renewed, &cache->lock, 0.1);
    if (!e && !cache->renewing && (now >= cache->renew_at || !is_usable(cache, now, rejected)))
        e = renew(cache, region, now, rejected);
    if (!e)
        *out = copy_of(&cache->current);
    pthread_mutex_unlock(&cache->lock);
    return e;
}
