#include <string.h>

#include "base/text.h"
#include "cmd/commands/clone_run.h"
#include "cmd/commands/destination_options.h"
#include "cmd/commands/host_options.h"

#define SLOWEST_RATE (32 * KIB)

typedef struct {
    new_server server;
    clone_request request;
    bool promote, start;
    const char *checkpoint, *max_rate;
    /* pg_basebackup's. */
    const char *pgdata, *waldir, *implied_choice, *label, *status_interval;
    bool creates_slot, implied;
} arguments;

#define AT(field) offsetof(arguments, field)

/* clang-format off */
static const option options[] = {
    {"DIR", 0, OPTION_PATH, AT(server.place.directory), .positional = true,
     .help = "an empty or new directory, or an unfinished clone to resume"},
    {"slot", 'S', OPTION_TEXT, AT(server.upstream.slot), .value = "NAME", .help = "stream through this slot, created if need be"},
    {"promote", 0, OPTION_SWITCH, AT(promote), .help = "make an independent copy, with archiving off"},
    {"start", 0, OPTION_SWITCH, AT(start), .help = "start the server, and return when it is ready"},
    PORT_OPTION(AT(server.changes)),
    SET_OPTIONS(AT(server.changes)),
    {"pg-bin", 0, OPTION_PATH, AT(server.programs), .value = "DIR", .help = "where pg_ctl is (default: search for it)"},
    {"jobs", 'j', OPTION_NUMBER, AT(request.connections), .value = "N", .min = 1, .max = 1024,
     .help = "connections that copy (default: more while that is faster)"},
    {"max-rate", 'r', OPTION_TEXT, AT(max_rate), .value = "RATE",
     .help = "bytes a second, such as 100MB; a bare number is in kB"},
    {"checkpoint", 'c', OPTION_CHOICE, AT(checkpoint), .value = "fast|spread", .fallback = "fast",
     .help = "start at once, or spare the source a burst of writes"},
    DESTINATION_OPTIONS(AT(server.place)),

    {"pgdata", 'D', OPTION_PATH, AT(pgdata), .value = "DIR"},
    {"waldir", 0, OPTION_PATH, AT(waldir), .value = "DIR"},
    {"create-slot", 'C', OPTION_SWITCH, AT(creates_slot)},
    {"wal-method", 'X', OPTION_CHOICE, AT(implied_choice), .value = "stream|s|fetch|f"},
    {"format", 'F', OPTION_CHOICE, AT(implied_choice), .value = "plain|p"},
    {"label", 'l', OPTION_TEXT, AT(label), .value = "TEXT"},
    {"write-recovery-conf", 'R', OPTION_SWITCH, AT(implied)},
    {"progress", 'P', OPTION_SWITCH, AT(implied)},
    {"verbose", 'v', OPTION_SWITCH, AT(implied)},
    {"no-password", 'w', OPTION_SWITCH, AT(implied)},
    {"no-sync", 'N', OPTION_SWITCH, AT(implied)},
    {"no-clean", 'n', OPTION_SWITCH, AT(implied)},
    {"no-manifest", 0, OPTION_SWITCH, AT(implied)},
    {"no-estimate-size", 0, OPTION_SWITCH, AT(implied)},
    {"status-interval", 's', OPTION_TEXT, AT(status_interval), .value = "SECONDS"},
    {0},
};
/* clang-format on */

static err *parse_rate(const char *text, uint64_t *rate)
{
    AUTO_FREE char *copy = str_copy(text);
    char *size = text_trim(copy);
    if (text_ends_with(size, "/s"))
        size[strlen(size) - 2] = '\0';
    AUTO_FREE char *with_unit =
        str_format("%s%s", size, *size && !size[strspn(size, "0123456789.")] ? "kB" : "");
    TRY(parse_size(with_unit, rate));
    if (*rate >= SLOWEST_RATE)
        return NULL;
    return err_new(ERR_INVALID, "%s is less than the minimum of %s a second", text,
                   format_size(SLOWEST_RATE).text);
}

static err *take_either(const char **own, const char *theirs, const char *what)
{
    if (*own && theirs && !text_equal(*own, theirs))
        return err_new(ERR_INVALID, "%s is given twice, with different values", what);
    *own = *own ? *own : theirs;
    return NULL;
}

/* PGDATA is never the target: where it is set, it may well be the source's. */
static err *complete_request(arguments *given)
{
    new_server *server = &given->server;
    clone_request *request = &given->request;
    TRY(take_either(&server->place.directory, given->pgdata, "the directory"));
    TRY(take_either(&server->place.wal_directory, given->waldir, "the WAL directory"));
    if (!server->place.directory)
        return err_hint(err_new(ERR_INVALID, "DIR is missing"), "for example: wal-c clone /nvme/pg -h db1");
    if (given->creates_slot && !server->upstream.slot)
        return err_hint(err_new(ERR_INVALID, "--create-slot needs a name"), "give it with --slot");
    server->role = given->promote ? ROLE_COPY : ROLE_CLUSTER;
    server->then = given->promote ? THEN_PROMOTE : THEN_FOLLOW;
    server->start = given->start ? START_NOW : START_LATER;
    request->spread_checkpoint = text_equal(given->checkpoint, "spread");
    return given->max_rate ? err_wrap(parse_rate(given->max_rate, &request->max_rate), "--max-rate") : NULL;
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    TRY(complete_request(given));
    given->request.source = call->settings.values.connection;
    return run_clone(call, &given->server, &given->request);
}

/* A directory that is refreshed keeps its archive. */
static const char *data_directory(const void *parsed)
{
    const arguments *given = parsed;
    return given->server.place.directory ? given->server.place.directory : given->pgdata;
}

const command clone_command = {
    .name = "clone",
    .group = "Recover",
    .summary = "copy a live server over many connections, as a standby or an independent copy",
    .details = "Copies a primary or a standby straight into DIR, verifying page checksums and streaming WAL "
               "meanwhile. It needs no archive, and nothing installed on the source. pg_basebackup's -D, -R, "
               "-X, -C, -P, -v, -F plain and --waldir are accepted too. Exits with 3 if the clone is "
               "complete but the source has pages that fail their checksums.",
    .example = "clone /nvme/pg -h db1 -U replicator --slot db2 --start",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_CONNECTION,
    .has_json = true,
    .archive_is_optional = true,
    .data_directory = data_directory,
    .run = run,
};
