#include "preload/waiting.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "fillmap/requests.h"
#include "preload/server.h"

#define POLL_MILLIS 50
#define ASK_AGAIN_MICROS 500000
/* Only a wait this long is logged, or given up for a server that stops. */
#define LONG_WAIT_MICROS 3000000
#define LOG_AGAIN_MICROS 60000000

fill_map directory_map;

static uint64_t micros(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

/* The command returns as soon as it has forked the filler, which holds nothing of the server's. */
static int run_starter(const char *program)
{
    posix_spawnattr_t attributes;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    pid_t child = 0;
    int status = 0;
    int error = posix_spawn(&child, program, NULL, &attributes,
                            (char *const[]){(char *)program, "fill", "--background", ".", NULL}, environ);
    posix_spawnattr_destroy(&attributes);
    while (!error && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    return error ? error : status != 0 ? ENOEXEC : 0;
}

static void start_filler(void)
{
    char program[PATH_MAX] = "";
    int fd = open(FILL_PROGRAM_FILE, O_RDONLY | O_CLOEXEC);
    int error = fd < 0 || read(fd, program, sizeof program - 1) < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    error = error ? error : run_starter(program);
    if (error)
        snprintf(directory_map.live->problem, sizeof directory_map.live->problem,
                 "cannot start the filler, \"%.300s\": %s; run `wal-c fill` on the directory", program,
                 strerror(error));
}

void ensure_filler(void)
{
    static _Atomic int64_t looked_at;
    static _Atomic bool is_over;
    int64_t now = time(NULL);
    if (is_over || atomic_exchange(&looked_at, now) == now ||
        fill_map_role_is_taken(&directory_map, FILL_ROLE_FILLER))
        return;
    is_over = access(FILL_MAP_FILE, F_OK) != 0;
    if (!is_over && atomic_exchange(&directory_map.live->filler_started_at, now) != now)
        start_filler();
}

static void log_wait(const char *what, fill_request wanted)
{
    const char *problem = directory_map.live->problem;
    server_log("%s block %llu of \"%s\": %.511s", what, (unsigned long long)wanted.page,
               fill_map_name(&directory_map, wanted.file), *problem ? problem : "the archive is slow");
}

bool is_relation(size_t file)
{
    const char *name = fill_map_name(&directory_map, file);
    return strncmp(name, "pg_", 3) != 0 || strncmp(name, "pg_tblspc/", 10) == 0;
}

static bool should_give_up(size_t file, uint64_t waited)
{
    return process_may_fail(is_relation(file)) &&
           (process_is_interrupted() || (waited > LONG_WAIT_MICROS && process_is_unwanted()));
}

static int await_page(fill_request wanted, uint64_t started)
{
    fill_map *map = &directory_map;
    uint64_t refusal = map->records[wanted.file].refusal, ask_at = 0, log_at = LONG_WAIT_MICROS;
    for (;;) {
        uint32_t seen = map->records[wanted.file].arrivals;
        uint64_t waited = micros() - started;
        if (!fill_file_next_missing(map, wanted.file, &(uint64_t){wanted.page}, wanted.page + 1))
            return 0;
        if (map->live->sync_failure || fill_was_refused(map, wanted, refusal)) {
            log_wait("cannot get", wanted);
            return EIO;
        }
        if (should_give_up(wanted.file, waited))
            return ECANCELED;
        if (waited >= ask_at) {
            fill_queue_post(&map->live->needed, wanted);
            ensure_filler();
            ask_at = waited + ASK_AGAIN_MICROS;
        }
        if (waited >= log_at) {
            log_wait("still waiting for", wanted);
            log_at = waited + LOG_AGAIN_MICROS;
        }
        fill_await_announcement(map, wanted.file, seen, POLL_MILLIS);
    }
}

int await_pages(size_t file, uint64_t first, uint64_t end)
{
    fill_live *live = directory_map.live;
    for (fill_request wanted = {file, first};
         fill_file_next_missing(&directory_map, file, &wanted.page, end);) {
        uint64_t started = micros();
        live->waits++;
        int error = await_page(wanted, started);
        live->waited_micros += micros() - started;
        if (error)
            return error;
    }
    return live->sync_failure ? EIO : 0;
}

void expect_pages(size_t file, uint64_t first, uint64_t end)
{
    if (fill_file_next_missing(&directory_map, file, &first, end))
        fill_queue_post(&directory_map.live->expected, (fill_request){file, first});
}
