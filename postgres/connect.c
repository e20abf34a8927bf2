#include "postgres/connect.h"

#include "base/mem.h"
#include "base/task.h"

struct connect_attempt {
    strings keys, values;
    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    PGconn *connection;
    bool finished, abandoned;
};

connect_attempt *connect_attempt_new(void)
{
    connect_attempt *a = NEW(connect_attempt);
    *a = (connect_attempt){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    return a;
}

void connect_attempt_set(connect_attempt *a, const char *key, const char *value)
{
    strings_add(&a->keys, str_copy(key));
    strings_add(&a->values, str_copy(value));
}

static void attempt_free(connect_attempt *a)
{
    PQfinish(a->connection);
    strings_free(&a->keys);
    strings_free(&a->values);
    free(a);
}

static void *connect_blocking(void *argument)
{
    connect_attempt *a = argument;
    PGconn *connection =
        PQconnectdbParams((const char *const *)a->keys.items, (const char *const *)a->values.items, true);
    pthread_mutex_lock(&a->lock);
    a->connection = connection;
    a->finished = true;
    bool abandoned = a->abandoned;
    pthread_cond_signal(&a->changed);
    pthread_mutex_unlock(&a->lock);
    if (abandoned)
        attempt_free(a);
    return NULL;
}

err *connect_attempt_run(connect_attempt *a, PGconn **out)
{
    connect_attempt_set(a, NULL, NULL);
    pthread_t thread;
    if (pthread_create(&thread, NULL, connect_blocking, a) != 0) {
        attempt_free(a);
        return err_hint(err_new(ERR_SYSTEM, "cannot start a thread"),
                        "raise the limit on memory (ulimit -v) or on processes (ulimit -u)");
    }
    err *e = NULL;
    pthread_mutex_lock(&a->lock);
    while (!a->finished && !(e = cancel_check()))
        wait_briefly(&a->changed, &a->lock, 0.05);
    a->abandoned = e != NULL;
    pthread_mutex_unlock(&a->lock);
    if (e) {
        pthread_detach(thread);
        return e;
    }
    pthread_join(thread, NULL);
    *out = a->connection;
    a->connection = NULL;
    attempt_free(a);
    return NULL;
}
