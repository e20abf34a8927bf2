#include <inttypes.h>
#include <string.h>

#include "backup/clone/clone.h"
#include "base/log.h"
#include "base/text.h"
#include "cmd/command.h"
#include "cmd/commands/destination_options.h"
#include "cmd/output.h"

#define SLOWEST_RATE (32 * KIB)

typedef struct {
    clone_request request;
    const char *checkpoint, *max_rate;
    /* pg_basebackup's. */
    const char *pgdata, *waldir, *implied_choice, *label, *status_interval;
    bool creates_slot, implied;
} arguments;

#define AT(field) offsetof(arguments, field)

/* clang-format off */
static const option options[] = {
    {"DIR", 0, OPTION_PATH, AT(request.destination.directory), .positional = true,
     .help = "an empty or new directory, or an unfinished clone to resume"},
    {"slot", 'S', OPTION_TEXT, AT(request.slot), .value = "NAME", .help = "stream through this slot, created if need be"},
    {"promote", 0, OPTION_SWITCH, AT(request.promote), .help = "make an independent copy, with archiving off"},
    {"start", 0, OPTION_SWITCH, AT(request.start), .help = "start the server, and return when it is ready"},
    {"listen-port", 0, OPTION_NUMBER, AT(request.listen_port), .value = "N", .min = 1, .max = 65535,
     .help = "the clone's port (default: the source's)"},
    {"pg-bin", 0, OPTION_PATH, AT(request.programs), .value = "DIR", .help = "where pg_ctl is (default: search for it)"},
    {"jobs", 'j', OPTION_NUMBER, AT(request.connections), .value = "N", .min = 1, .max = 1024,
     .help = "connections that copy (default: more while that is faster)"},
    {"max-rate", 'r', OPTION_TEXT, AT(max_rate), .value = "RATE",
     .help = "bytes a second, such as 100MB; a bare number is in kB"},
    {"checkpoint", 'c', OPTION_CHOICE, AT(checkpoint), .value = "fast|spread", .fallback = "fast",
     .help = "start at once, or spare the source a burst of writes"},
    DESTINATION_OPTIONS(AT(request.destination)),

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
    clone_request *request = &given->request;
    TRY(take_either(&request->destination.directory, given->pgdata, "the directory"));
    TRY(take_either(&request->destination.wal_directory, given->waldir, "the WAL directory"));
    if (!request->destination.directory)
        return err_hint(err_new(ERR_INVALID, "DIR is missing"), "for example: wal-c clone /nvme/pg -h db1");
    if (given->creates_slot && !request->slot)
        return err_hint(err_new(ERR_INVALID, "--create-slot needs a name"), "give it with --slot");
    request->spread_checkpoint = text_equal(given->checkpoint, "spread");
    return given->max_rate ? err_wrap(parse_rate(given->max_rate, &request->max_rate), "--max-rate") : NULL;
}

static void report_json(const clone_request *request, const clone_result *result, double seconds)
{
    const char *location = result->reads_archive ? store_location(request->archive->store) : NULL;
    say_json(json_pack("{so ss ss so so si so so so so so si sb so so sb so sf}", "directory",
                       json_text(result->directory), "role", request->promote ? "copy" : "standby", "state",
                       request->start ? "running" : "stopped", "port",
                       request->start ? json_integer(strtol(result->port.text, NULL, 10)) : json_null(),
                       "slot", json_text(request->slot), "timeline", result->timeline, "start_lsn",
                       json_lsn(result->start), "finish_lsn", json_lsn(result->finish), "files",
                       json_u64(result->totals.files), "size", json_u64(result->totals.size), "transferred",
                       json_u64(result->totals.transferred), "connections", result->totals.connections,
                       "one_stream", result->one_stream, "damaged_pages", json_u64(result->damaged_pages),
                       "archive", json_text(location), "will_archive", result->will_archive, "not_cloned",
                       json_strings(&result->missing), "seconds", seconds),
             0);
}

static void report_text(const clone_request *request, const clone_result *result, double seconds)
{
    const copy_totals *totals = &result->totals;
    AUTO_FREE char *directory = text_shell_word(result->directory);
    say("Cloned into %s up to LSN %s: %s in %" PRIu64
        " files, %s transferred over %u connection%s, in %s (%s/s).",
        result->directory, format_lsn(result->finish).text, format_size(totals->size).text, totals->files,
        format_size(totals->transferred).text, totals->connections, totals->connections == 1 ? "" : "s",
        format_duration(seconds).text, format_size((uint64_t)((double)totals->size / seconds)).text);
    if (request->promote)
        say("This is a copy: it uses no archive, and its subscriptions are held back.");
    else
        say("This is a standby, which streams from its source%s%s.", request->slot ? " through slot " : "",
            request->slot ? request->slot : "");
    if (result->reads_archive)
        say("It falls back on %s%s.", store_location(request->archive->store),
            result->will_archive ? ", and archives there once promoted" : "");
    VEC_EACH (note, &result->missing)
        say("Not cloned: %s.", *note);
    if (request->start)
        say("The server is running on port %s, on timeline %u.", result->port.text, result->timeline);
    else
        say("Start it with: pg_ctl start -D %s", directory);
}

static err *run(invocation *call)
{
    arguments *given = call->arguments;
    clone_request *request = &given->request;
    AUTO_BUF buf saved = {0};
    AUTO_STRINGS strings variables = {0};
    TRY(complete_request(given));
    settings_export(&call->settings, false, &saved);
    settings_variables_in_use(&variables);
    request->saved_settings = &saved;
    request->hidden_variables = &variables;
    request->archive = call->archive;
    request->connection = call->settings.values.connection;
    request->engine = call->settings.values.archive.engine;

    clone_result result;
    err *e = clone_server(request, &result);
    if (!e)
        (call->json ? report_json : report_text)(request, &result, clock_elapsed() - call->started);
    if (!e && result.damaged_pages > 0) {
        log_and_free(
            LOG_ERROR,
            err_hint(err_new(ERR_CORRUPT, "the source has %" PRIu64 " damaged page(s)", result.damaged_pages),
                     "the clone holds them as they are; a backup or another standby may have them intact"));
        call->exit_code = EXIT_DAMAGED;
    }
    clone_result_free(&result);
    return e;
}

/* A directory that is refreshed keeps its archive. */
static const char *data_directory(const void *parsed)
{
    const arguments *given = parsed;
    return given->request.destination.directory ? given->request.destination.directory : given->pgdata;
}

const command clone_command = {
    .name = "clone",
    .group = "Recover",
    .summary = "copy a live server over many connections, as a standby or an independent copy",
    .details = "Copies a primary or a standby straight into DIR, verifying page checksums and streaming WAL "
               "meanwhile. It needs no archive, and nothing installed on the source. pg_basebackup's -D, -R, "
               "-X, -C, "
               "-P, -v, -F plain and --waldir are accepted too. Exits with 3 if the clone is complete but "
               "the source "
               "has pages that fail their checksums.",
    .example = "clone /nvme/pg -h db1 -U replicator --slot db2 --start",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_CONNECTION,
    .has_json = true,
    .archive_is_optional = true,
    .data_directory = data_directory,
    .run = run,
};
