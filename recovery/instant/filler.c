#include "recovery/instant/filler.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "archive/united.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "recovery/instant/background.h"
#include "recovery/instant/settle.h"

#define POLL_SECONDS 0.05
#define SETTLE_SECONDS 1
#define RETRY_SECONDS 1
#define RETRY_DAMAGE_SECONDS 600
#define RENEW_HOLD_SECONDS (24 * 3600)
/* A failing request is reported after this long, and then tried again for as long as anybody waits. */
#define STORE_RETRY_SECONDS 3
/* Replay and its WAL go first, but a long replay must not leave the network idle. */
#define HEAD_START_SECONDS 10
/* The first queries miss the top of every index, one page after another, so they go first too. */
#define FIRST_QUERIES_SECONDS 2
#define QUIET_SECONDS 0.25
#define BACKGROUND_NICENESS 5

typedef struct {
    fill_directory directory;
    fill_source source;
    supplier supplier;
    demand *on_demand;
    char *settings_path;
    atomic_bool has_all_pages;
} filler;

/* Taken before the settings are read, so that no change is missed. A process is one filler at most. */
static struct timespec settings_time;

static bool is_wanted(const fill_map *map)
{
    return fill_map_role_is_taken(map, FILL_ROLE_CLIENT) && !fill_map_has(map, FILL_ABANDONED);
}

static bool restore_is_starting_server(const filler *f)
{
    return fill_map_role_is_taken(&f->directory.map, FILL_ROLE_STARTER);
}

/* `wal-c fill` clears a permanent problem to have it tried again. */
static err *await_next_try(const filler *f)
{
    double until = clock_elapsed() + RETRY_DAMAGE_SECONDS;
    do
        TRY(cancel_sleep(RETRY_SECONDS));
    while (f->directory.map.live->problem_is_permanent && clock_elapsed() < until);
    return NULL;
}

static err *let_first_queries_pass(const filler *f)
{
    const fill_live *live = f->directory.map.live;
    double until = clock_elapsed() + FIRST_QUERIES_SECONDS;
    uint64_t waits = 0;
    do {
        waits = live->waits;
        TRY(cancel_sleep(QUIET_SECONDS));
    } while (live->waits != waits && clock_elapsed() < until);
    return NULL;
}

static err *fill_in_background(void *argument)
{
    filler *f = argument;
    double until = clock_elapsed() + HEAD_START_SECONDS;
    bool follows_restore = restore_is_starting_server(f);
    /* So that the first request need not wait for it. */
    err_free(supplier_open(&f->supplier));
    while (fill_map_has(&f->directory.map, FILL_THIN) ||
           (restore_is_starting_server(f) && clock_elapsed() < until))
        TRY(cancel_sleep(POLL_SECONDS));
    TRY(follows_restore ? let_first_queries_pass(f) : NULL);
    /* On Linux this holds for one thread and those that it starts. */
    setpriority(PRIO_PROCESS, (id_t)gettid(),
                getpriority(PRIO_PROCESS, (id_t)gettid()) + BACKGROUND_NICENESS);
    while (!background_fill(&f->supplier, f->on_demand))
        TRY(await_next_try(f));
    f->has_all_pages = true;
    return NULL;
}

/* The hold is renewed so that it follows a directory that was moved, and shows when that was last in use. */
static err *renew_hold(void *argument)
{
    filler *f = argument;
    /* The restore has only just written it. */
    if (restore_is_starting_server(f))
        TRY(cancel_sleep(RENEW_HOLD_SECONDS));
    for (;;) {
        err *e = fill_source_hold(&f->source, f->supplier.archive, f->directory.path,
                                  fill_map_has(&f->directory.map, FILL_THIN));
        double pause = err_is(e, ERR_TRANSIENT) ? RETRY_DAMAGE_SECONDS : RENEW_HOLD_SECONDS;
        log_and_free(LOG_WARNING, err_wrap(err_ignore(ERR_CANCELLED, e), "renew the hold on the backup"));
        TRY(cancel_sleep(pause));
    }
}

static err *settle_until_released(void *argument)
{
    filler *f = argument;
    for (bool all_released = false; !all_released;) {
        double due = clock_elapsed() + SETTLE_SECONDS;
        do
            TRY(cancel_sleep(POLL_SECONDS));
        while (!f->has_all_pages && clock_elapsed() < due);
        supplier_report(&f->supplier, settle_files(&f->directory, &all_released));
    }
    /* The restore may still edit the configuration. */
    while (restore_is_starting_server(f))
        TRY(cancel_sleep(POLL_SECONDS));
    return settle_declare_whole(&f->directory);
}

static struct timespec modified(const char *path)
{
    struct stat status = {0};
    stat(path, &status);
    return status.st_mtim;
}

/* Returns when the work is to end. ERR_CHANGED asks for a new filler. */
static err *watch(const filler *f)
{
    const fill_map *map = &f->directory.map;
    while (!fill_map_has(map, FILL_WHOLE) && is_wanted(map)) {
        struct timespec now = modified(f->settings_path);
        if (now.tv_sec != settings_time.tv_sec || now.tv_nsec != settings_time.tv_nsec)
            return err_new(ERR_CHANGED, "the settings have changed");
        if (f->supplier.must_move)
            return err_new(ERR_CHANGED, "going on from another archive");
        if (map->live->sync_failure)
            return err_hint(
                err_wrap(fill_map_error(&f->directory, map->live->sync_failure), "a sync has failed"),
                "mend the disk, and restart the server");
        TRY(cancel_sleep(POLL_SECONDS));
    }
    return NULL;
}

static err *settle_once(void *directory)
{
    return settle_files(directory, &(bool){false});
}

static err *work(filler *f, size_t demand_memory)
{
    static const task_function jobs[] = {fill_in_background, settle_until_released, renew_hold};
    pool *threads = pool_new(COUNT_OF(jobs), 0);
    task_group group;
    group_begin(&group);
    f->on_demand = demand_start(&f->supplier, &group, demand_memory);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        pool_submit(threads, &group, jobs[i], f);
    err *e = watch(f);
    group_fail(&group, e ? e : err_new(ERR_ENOUGH, "done"));
    demand_wake(f->on_demand);
    e = err_ignore(ERR_ENOUGH, group_end(&group, NULL));
    demand_free(f->on_demand);
    pool_free(threads);
    if (!fill_map_has(&f->directory.map, FILL_ABANDONED))
        log_and_free(LOG_DEBUG, run_shielded(RETRY_DAMAGE_SECONDS, settle_once, &f->directory));
    return e;
}

err *filler_open_archive(archive_config *config, archive **out)
{
    config->branch = NULL;
    config->store.retry_timeout = MIN(config->store.retry_timeout, STORE_RETRY_SECONDS);
    return archive_open(config, out);
}

static err *fill_from(filler *f, const archive_config *given)
{
    archive_config config = *given;
    size_t memory = engine_sized(config.engine).memory;
    /* The engine serves only the background. The last eighth is for the program itself. */
    config.engine.memory = memory / 2;
    f->supplier = (supplier){&f->directory, &f->source, .index_memory = memory / 8,
                             .opening = PTHREAD_MUTEX_INITIALIZER, .reporting = PTHREAD_MUTEX_INITIALIZER};
    archive *first = NULL;
    TRY(filler_open_archive(&config, &first));
    archive *united = archive_unite_known(first);
    f->supplier.archive = united ? united : first;
    err *e = fill_map_has(&f->directory.map, FILL_WHOLE) ? NULL : work(f, memory / 4);
    if (!e && fill_map_has(&f->directory.map, FILL_WHOLE))
        e = settle_clean_up(f->directory.path, &f->source, f->supplier.archive);
    supplier_close(&f->supplier);
    archive_close(united);
    archive_close(first);
    return e;
}

static err *fill(const archive_config *config, const char *data_directory)
{
    AUTO_FREE char *settings_path = path_join(data_directory, FILL_SETTINGS_FILE);
    filler f = {.settings_path = settings_path};
    err *e = fill_directory_join(data_directory, &f.directory);
    if (!e) {
        f.directory.map.live->downloaded = 0;
        f.directory.map.live->supplied_at = time(NULL);
        e = fill_source_load(data_directory, &f.source);
    }
    if (!e)
        e = fill_from(&f, config);
    fill_source_free(&f.source);
    fill_directory_close(&f.directory);
    return e;
}

static err *let_go(const archive_config *given, const char *data_directory)
{
    archive_config config = *given;
    AUTO_FILL_SOURCE fill_source source = {0};
    archive *main = NULL;
    TRY(fill_source_load(data_directory, &source));
    TRY(filler_open_archive(&config, &main));
    archive *united = archive_unite_known(main);
    err *e = fill_source_let_go(&source, united ? united : main);
    archive_close(united);
    archive_close(main);
    return e;
}

static err *with_settings(const char *data_directory, settings_reader read_settings, settings_user use)
{
    AUTO_FREE char *file = path_join(data_directory, FILL_SETTINGS_FILE);
    return read_settings(file, use, data_directory);
}

err *filler_give_up_hold(const char *data_directory, settings_reader read_settings)
{
    return with_settings(data_directory, read_settings, let_go);
}

typedef struct {
    const char *data_directory;
    settings_reader read_settings;
} supervision;

static void show_failure(const char *data_directory, err *e)
{
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    if (err_is(e, ERR_CANCELLED) || !err_succeeded(fill_directory_join(data_directory, &d))) {
        err_free(e);
        return;
    }
    fill_show_problem(&d.map, err_is(e, ERR_CHANGED) ? NULL : e, false);
    log_and_free(err_is(e, ERR_CHANGED) ? LOG_INFO : LOG_WARNING, e);
}

/* Returns the exit code. */
static int be_filler(const supervision *job)
{
    AUTO_FREE char *settings_path = path_join(job->data_directory, FILL_SETTINGS_FILE);
    settings_time = modified(settings_path);
    err *e = with_settings(job->data_directory, job->read_settings, fill);
    if (!e)
        return EXIT_SUCCESS;
    show_failure(job->data_directory, e);
    return EXIT_FAILURE;
}

static void run_child(const supervision *job)
{
    pid_t child = fork();
    if (child == 0)
        exit(be_filler(job));
    for (bool is_told = false; child > 0 && waitpid(child, NULL, WNOHANG) == 0; usleep(POLL_SECONDS * 1e6))
        if (cancel_requested() && !is_told)
            is_told = kill(child, SIGTERM) == 0;
}

/*
 * The filler is a child of this small process, which replaces it if it dies. A postmaster that is PID 1
 * adopts only this one, and so never takes the filler's death for a crash.
 */
static void supervise(void *argument)
{
    const supervision *job = argument;
    AUTO_FREE char *log = path_join(job->data_directory, FILL_LOG_FILE);
    AUTO_FREE char *map = path_join(job->data_directory, FILL_MAP_FILE);
    AUTO_FILL_DIRECTORY fill_directory d = {0};
    if (!err_succeeded(fill_directory_open(job->data_directory, true, &d)) ||
        fill_map_take_role(&d.map, FILL_ROLE_FILLER) != 0)
        return;
    log_set_file(log);
    cancel_on_signals();
    for (double started = 0; is_wanted(&d.map) && file_exists(map) && !cancel_requested();) {
        if (clock_elapsed() < started + RETRY_SECONDS) {
            err_free(cancel_sleep(POLL_SECONDS));
            continue;
        }
        started = clock_elapsed();
        run_child(job);
    }
}

err *filler_start(const char *data_directory, settings_reader read_settings)
{
    return process_detach("wal-c fill", -1, supervise, &(supervision){data_directory, read_settings});
}

err *filler_spawn(const char *data_directory)
{
    AUTO_FREE char *program = process_own_path();
    AUTO_BUF buf output = {0};
    return process_run(
        &(process_spec){(const char *[]){program, "fill", "--background", data_directory, NULL}}, &output);
}
