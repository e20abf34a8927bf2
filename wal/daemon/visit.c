#include "wal/daemon/visit.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "wal/daemon/request.h"
#include "wal/hooks/counted_push.h"

#define TICK_MILLISECONDS 100

static bool hangs_up(int connection, int milliseconds)
{
    return poll(&(struct pollfd){.fd = connection}, 1, milliseconds) > 0;
}

static bool has_left(void *connection)
{
    return hangs_up(*(int *)connection, 0);
}

static err *cancel_on_hangup(void *connection)
{
    while (!hangs_up(*(int *)connection, TICK_MILLISECONDS))
        TRY(cancel_check());
    return err_new(ERR_CANCELLED, "the client has left");
}

/*
 * Refuses the hooks of another server. A request does not say which server sent it, and a standby or a copy
 * on this host inherits the same commands. But a hook runs in its server's data directory, which /proc shows
 * unless the client is in another container.
 */
static err *admit(const daemon_host *host, int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return err_errno("identify the client");
    if (peer.uid != geteuid() && peer.uid != 0)
        return err_hint(err_new(ERR_DENIED, "the client runs as another user than the daemon"),
                        "run both as the server's user");
    AUTO_FREE char *directory = str_format("/proc/%d/cwd", (int)peer.pid);
    if (!dir_has(directory, "pg_wal") || path_is_same(directory, host->data_directory))
        return NULL;
    return err_hint(err_new(ERR_INVALID,
                            "the daemon serves \"%s\", and the client runs in another data directory",
                            host->data_directory),
                    "give each server a daemon and a socket of its own");
}

static char *resolve(const daemon_host *host, const char *path)
{
    return *path == '/' ? str_copy(path) : path_join(host->data_directory, path);
}

static err *push_file(const daemon_host *host, const char *path)
{
    TRY(hook_push_counted(&host->hooks, path));
    host->counters->pushes++;
    return NULL;
}

/* Adds the paths of the files that wait for the archiver, and whose names continue this segment's. */
static err *find_longer_names(const char *segment_path, strings *paths)
{
    AUTO_FREE char *folder = wal_file_beside(segment_path, "archive_status");
    AUTO_STRINGS strings marks = {0};
    TRY(err_ignore(ERR_NOT_FOUND, dir_list(folder, &marks)));
    VEC_EACH (mark, &marks) {
        if (!text_starts_with(*mark, path_base(segment_path)) || !text_ends_with(*mark, ".ready"))
            continue;
        *strrchr(*mark, '.') = '\0';
        strings_add(paths, wal_file_beside(segment_path, *mark));
    }
    return NULL;
}

/*
 * WAL-G's walg_archive module cuts every name to a segment's length, so a .backup or .partial file arrives
 * under its segment's name. The server offers files in the order of their names. So if that segment is not
 * waiting itself, those that it stands for are pushed, and the segment too if it is there.
 */
static err *push(const daemon_host *host, const daemon_request *request)
{
    AUTO_FREE char *relative = str_format("%s%s", strchr(request->name, '/') ? "" : "pg_wal/", request->name);
    AUTO_FREE char *path = resolve(host, relative);
    AUTO_STRINGS strings meant = {0};
    if (strlen(request->name) == SEGMENT_NAME_LENGTH && !wal_file_is_ready(path))
        TRY(find_longer_names(path, &meant));
    VEC_EACH (longer, &meant)
        TRY(push_file(host, *longer));
    return meant.count == 0 || file_exists(path) ? push_file(host, path) : NULL;
}

/*
 * All of a server's fetches write the same file, so they run one at a time. A fetch whose client gave up must
 * not deliver late, and must note its failure (wal/hooks/standby_retry.h) before the next begins.
 */
static err *fetch(daemon_host *host, const daemon_request *request, int connection, bool *found)
{
    AUTO_FREE char *destination = resolve(host, request->destination);
    fetch_request asked = {request->name, destination, .is_abandoned = has_left, .context = &connection};
    pthread_mutex_lock(&host->fetching);
    err *e = hook_fetch(&host->hooks, &asked, found);
    pthread_mutex_unlock(&host->fetching);
    host->counters->fetches += !e && *found;
    return e;
}

static err *serve(daemon_host *host, int connection, bool *found)
{
    for (;;) {
        __attribute__((cleanup(daemon_request_free))) daemon_request request = {0};
        TRY(daemon_request_read(connection, &request));
        if (!request.type)
            return err_new(ERR_CANCELLED, "the client has left");
        TRY(admit(host, connection));
        if (request.type == DAEMON_PUSH)
            return push(host, &request);
        if (request.type == DAEMON_FETCH)
            return fetch(host, &request, connection, found);
        daemon_reply(connection, DAEMON_DONE, NULL);
    }
}

void daemon_visit(daemon_host *host, int connection)
{
    task_group group;
    bool found = true;
    group_begin(&group);
    pool_submit(host->watchers, &group, cancel_on_hangup, &connection);
    err *e = serve(host, connection, &found);
    /* With no reply from a daemon that is stopping, wal-c-client does the job itself. */
    bool called_off = e && (err_is(e, ERR_CANCELLED) || cancel_requested());
    host->counters->failures += e && !called_off;
    if (!called_off)
        daemon_reply(connection, (char)(e ? DAEMON_FAILED : found ? DAEMON_DONE : DAEMON_ABSENT), e);
    log_and_free(called_off ? LOG_DEBUG : LOG_ERROR, e);
    shutdown(connection, SHUT_RDWR);
    err_free(group_end(&group, NULL));
}
