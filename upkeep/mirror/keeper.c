#include "upkeep/mirror/keeper.h"

#include <fcntl.h>
#include <sys/file.h>

#include "archive/mirrors.h"
#include "archive/outages.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "postgres/postmaster.h"
#include "upkeep/mirror/catch_up.h"

#define LOCK_NOTE "keeper"
#define FIRST_PAUSE 1.0
/* With a probe's time, this is less than OUTAGE_SECONDS, so an archive stays noted as down while it is. */
#define LONGEST_PAUSE 15.0
#define MAX_RETRY_SECONDS 15

typedef struct {
    archive_config config;
    archive *archive;
    int lock_fd;
    uint64_t identity;          /* of the settings, for a process; 0 on a thread */
    const char *data_directory; /* NULL on a thread */
} keeper;

static err *open_keeper(const archive_config *config, keeper *k)
{
    AUTO_FREE char *path = NULL;
    k->config = *config;
    k->config.store.retry_timeout = MIN(config->store.retry_timeout, MAX_RETRY_SECONDS);
    TRY(archive_open(&k->config, &k->archive));
    TRY(archive_note_path(k->archive, LOCK_NOTE, &path));
    return file_open(path, O_RDWR | O_CREAT, &k->lock_fd);
}

static void close_keeper(keeper *k)
{
    file_close(&k->lock_fd);
    archive_close(k->archive);
}

/* The lock's file holds the identity of the newest hook's settings, so that a keeper with older ones leaves.
 */
static bool is_wanted(const keeper *k)
{
    uint64_t newest = 0;
    size_t got = 0;
    if (!k->data_directory)
        return !cancel_requested();
    err_free(file_read_at(k->lock_fd, LOCK_NOTE, &newest, sizeof newest, 0, &got));
    return !cancel_requested() && newest == k->identity && server_is_running(k->data_directory);
}

/* The note goes first, so that a difference that arises meanwhile is noted anew. */
static bool try_once(const keeper *k)
{
    copy_totals totals = COPY_TOTALS_NONE;
    archive_drop_note(k->archive, DIFFERENCE_NOTE);
    err *e = mirrors_catch_up(k->archive, &totals);
    bool has_succeeded = !e;
    archive_touch_note(k->archive, e ? DIFFERENCE_NOTE : COMPARISON_NOTE);
    if (!e && totals.objects + totals.backups > 0)
        log_info("the mirrors have caught up with %s", archive_location(k->archive));
    log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, e), "will try again"));
    copy_totals_free(&totals);
    return has_succeeded;
}

static void pause_while_wanted(const keeper *k, double seconds)
{
    for (double until = clock_elapsed() + seconds; clock_elapsed() < until && is_wanted(k);)
        err_free(cancel_sleep(0.1));
}

/* A hook may have found the lock held just before the end, so look for work again after letting go. */
static void work_while_due(const keeper *k)
{
    double pause = FIRST_PAUSE;
    do {
        bool has_succeeded = try_once(k);
        pause = has_succeeded ? FIRST_PAUSE : MIN(1.5 * pause, LONGEST_PAUSE);
        if (mirrors_are_due(k->archive))
            pause_while_wanted(k, pause);
        flock(k->lock_fd, LOCK_UN);
    } while (is_wanted(k) && mirrors_are_due(k->archive) && flock(k->lock_fd, LOCK_EX | LOCK_NB) == 0);
}

static void become_keeper(void *argument)
{
    keeper *k = argument;
    cancel_on_signals();
    if (err_succeeded(archive_open(&k->config, &k->archive)))
        work_while_due(k);
}

void keeper_start(const worker_config *config, const char *data_directory)
{
    AUTO_FREE char *directory = path_absolute(data_directory);
    keeper k = {.lock_fd = -1, .data_directory = directory};
    err *e = open_keeper(config->archive, &k);
    archive_close(k.archive);
    k.archive = NULL;
    if (!e)
        e = worker_identity(config, &k.identity);
    if (!e)
        e = file_write_at(k.lock_fd, LOCK_NOTE, &k.identity, sizeof k.identity, 0);
    if (!e && flock(k.lock_fd, LOCK_EX | LOCK_NB) == 0)
        e = process_detach("wal-c keeper", k.lock_fd, become_keeper, &k);
    close_keeper(&k);
    log_and_free(LOG_WARNING,
                 err_hint(err_wrap(e, "start to catch the mirrors up"), "`wal-c copy --catch-up` does that"));
}

/* It learns of mirrors from the notes that the writers leave, and so makes no request while there are none.
 */
static err *serve(void *argument)
{
    keeper k = {.lock_fd = -1};
    err *e = open_keeper(argument, &k);
    while (!e && err_succeeded(cancel_sleep(FIRST_PAUSE)))
        if (mirrors_are_due(k.archive) && flock(k.lock_fd, LOCK_EX | LOCK_NB) == 0)
            work_while_due(&k);
    close_keeper(&k);
    log_and_free(LOG_DEBUG, err_wrap(e, "no mirrors can be caught up"));
    return NULL;
}

err *keeper_during(const archive_config *config, task_function work, void *argument)
{
    task_group group;
    pool *thread = pool_new(1, 0);
    group_begin(&group);
    pool_submit(thread, &group, serve, (void *)config);
    err *e = work(argument);
    err_free(group_end(&group, err_new(ERR_CANCELLED, "the work is over")));
    pool_free(thread);
    return e;
}
