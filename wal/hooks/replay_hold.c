#include "wal/hooks/replay_hold.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "archive/lease_record.h"
#include "archive/united.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/pg_wal.h"
#include "postgres/postmaster.h"
#include "wal/worker/protocol.h"

/* A replica may be down, or paused, for this long. */
#define STANDBY_SECONDS (24 * 3600)
/* Any other recovery replays without a break, and one that is soon over needs no hold. */
#define RECOVERY_SECONDS 1800
#define SHORT_RECOVERY_SECONDS 60
#define REWRITE_SECONDS 600
/* Where the hook cannot leave the request to another process. */
#define PATIENCE_SECONDS 1
#define BACKGROUND_SECONDS 60

typedef struct {
    const worker_config *config;
    uint64_t server; /* the same after a restart */
    const char *segment;
    unsigned seconds;
} replay_hold;

static uint64_t identify(const char *data_directory)
{
    AUTO_FREE char *host = process_host_name();
    AUTO_FREE char *text = str_format("%s:%s", host, data_directory);
    return hash64(text, strlen(text), 0);
}

static err *find_note(const replay_hold *h, char **path)
{
    AUTO_FREE char *directory = NULL;
    TRY(worker_private_directory(h->config, &directory));
    *path = str_format("%s/%016" PRIx64 ".held", directory, h->server);
    return NULL;
}

/* Without a segment it removes the hold. */
static err *store_hold(void *argument)
{
    const replay_hold *h = argument;
    AUTO_FREE char *key = str_format(HOLD_PREFIX "server-%016" PRIx64 ".json", h->server);
    AUTO_FREE char *name = h->segment ? str_format(BACKUP_NAME_PREFIX "%s", h->segment) : NULL;
    AUTO_BUF buf text = {0};
    archive *a = NULL;
    TRY(archive_open(h->config->archive, &a));
    lease_record_encode(&(leased_job){name, .kind = JOB_REPLAYS_WAL}, h->seconds, &text);
    archive *united = archive_unite_known(a);
    store *s = archive_store(united ? united : a);
    err *e = name ? store_replace(s, key, text.data, text.length) : store_remove_one(s, key);
    archive_close(united);
    archive_close(a);
    return e;
}

static void store_in_background(void *hold)
{
    err_free(run_shielded(BACKGROUND_SECONDS, store_hold, hold));
}

/* The note is "SEGMENT SECONDS", by the monotonic clock, which starts again with the host. */
static bool is_due(const char *path, const char *segment)
{
    AUTO_BUF buf note = {0};
    err_free(file_read_all(path, &note));
    if (note.length <= SEGMENT_NAME_LENGTH)
        return true;
    double age = clock_elapsed() - strtod(note.data + SEGMENT_NAME_LENGTH, NULL);
    /* The first 8 digits are the timeline. */
    int order = strncmp(segment + 8, note.data + 8, SEGMENT_NAME_LENGTH - 8);
    return order < 0 || age < 0 || (order > 0 && age > REWRITE_SECONDS);
}

/* It only saves requests, so it is not worth a sync. */
static err *write_note(const char *path, const char *segment)
{
    AUTO_FREE char *note = str_format("%s %" PRIu64, segment, (uint64_t)clock_elapsed());
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return fd < 0 ? err_errno("create \"%s\"", path) : file_write_at(fd, path, note, strlen(note), 0);
}

static err *advance(const worker_config *config, const fetch_request *request)
{
    AUTO_FREE char *data_directory = wal_file_data_directory(request->destination);
    AUTO_FREE char *note = NULL;
    postmaster server = postmaster_of(data_directory);
    bool is_standby = wal_file_is_of_standby(request->destination);
    if (!server.pid ||
        (!is_standby && clock_now() / MICROS_PER_SECOND - server.started_at < SHORT_RECOVERY_SECONDS))
        return NULL;
    replay_hold h = {config, identify(data_directory), request->name,
                     is_standby ? STANDBY_SECONDS : RECOVERY_SECONDS};
    TRY(find_note(&h, &note));
    if (!is_due(note, request->name))
        return NULL;
    TRY(write_note(note, request->name));
    if (config->enabled && !config->reach)
        return process_detach("wal-c hold", -1, store_in_background, &h);
    return run_shielded(PATIENCE_SECONDS, store_hold, &h);
}

void replay_hold_advance(const worker_config *config, const fetch_request *request)
{
    wal_name name;
    if (wal_file_is_for_replay(request->destination) && wal_name_parse(request->name, &name) &&
        name.kind == WAL_SEGMENT)
        log_and_free(LOG_DEBUG, err_wrap(advance(config, request), "protect the server's WAL from expiry"));
}

void replay_hold_drop(const worker_config *config, const char *path)
{
    wal_name name;
    if (!wal_name_parse(path_base(path), &name) || name.kind != WAL_TIMELINE_HISTORY ||
        wal_file_is_of_standby(path))
        return;
    AUTO_FREE char *data_directory = wal_file_data_directory(path);
    AUTO_FREE char *note = NULL;
    replay_hold h = {config, identify(data_directory)};
    err *e = find_note(&h, &note);
    if (!e && unlink(note) == 0)
        e = run_shielded(PATIENCE_SECONDS, store_hold, &h);
    log_and_free(LOG_DEBUG, err_wrap(e, "give up the hold on the server's WAL"));
}
