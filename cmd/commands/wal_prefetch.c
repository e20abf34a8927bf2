#include "base/log.h"
#include "cmd/cli/command.h"
#include "postgres/pg_wal.h"
#include "wal/hooks/fetch.h"
#include "wal/objects/segment_files.h"

/* WAL-G's default for WALG_DOWNLOAD_CONCURRENCY, which is how many it fetches. */
#define USUAL_COUNT 10

typedef struct {
    const char *name, *destination;
} arguments;

static const option options[] = {
    {"NAME", 0, OPTION_TEXT, offsetof(arguments, name), .positional = true, .required = true,
     .help = "the segment before the first one to fetch"},
    {"DESTINATION", 0, OPTION_PATH, offsetof(arguments, destination), .positional = true, .required = true,
     .help = "the path that wal-fetch will be given"},
    {0},
};

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    unsigned count = call->settings.values.archive.engine.download_connections;
    AUTO_FREE char *folder = wal_file_beside(given->destination, PREFETCHED_FOLDER);
    AUTO_SEGMENT_OUTCOME segment_outcome outcome = {0};
    TRY(segments_prefetch(call->archive, given->name, count ? count : USUAL_COUNT, folder, &outcome));
    log_info("fetched %zu segment(s) into \"%s\"", outcome.fetched.count, folder);
    return NULL;
}

const command wal_prefetch_command = {
    .name = "wal-prefetch",
    .group = "Archive",
    .summary = "fetch WAL ahead of a recovery; wal-fetch does that by itself",
    .details =
        "Fetches the next 10 segments, or as many as --download-connections says, into a folder beside "
        "the destination. A recovery's wal-fetch checks each of them and takes it from there.",
    .example = "wal-prefetch 000000010000000000000042 /nvme/pg/pg_wal/RECOVERYXLOG",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .run = run,
};
