#include <inttypes.h>

#include "archive/mirrors.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "upkeep/copy/copy.h"
#include "upkeep/mirror/catch_up.h"

#define SHORTEST_INTERVAL 0.1

typedef struct {
    const char *from, *to;
    bool catches_up;
    copy_request request;
} arguments;

static const option options[] = {
    {"from", 'f', OPTION_LOCATION, offsetof(arguments, from), .value = "URL|FILE",
     .help = "the source, or a settings file that names it (default: the usual archive)"},
    {"to", 't', OPTION_LOCATION, offsetof(arguments, to), .value = "URL|FILE",
     .help = "the destination; a settings file can give it an endpoint and credentials of its own"},
    {"catch-up", 0, OPTION_SWITCH, offsetof(arguments, catches_up),
     .help = "in place of --to: give the archive and its mirrors what each lacks, now"},
    {"backup-name", 'b', OPTION_TEXT, offsetof(arguments, request.backup), .value = "NAME",
     .help = "only this backup or LATEST, those that it builds on, and the WAL that makes them consistent"},
    {"with-history", 'w', OPTION_SWITCH, offsetof(arguments, request.with_later_wal),
     .help = "with -b, all later WAL too"},
    {"follow", 0, OPTION_SWITCH, offsetof(arguments, request.follow),
     .help = "keep the copy current until stopped"},
    {"interval", 0, OPTION_DURATION, offsetof(arguments, request.interval), .value = "TIME", .fallback = "5s",
     .help = "how often --follow looks"},
    {0},
};

/* `file` holds the strings of `out` if the place is a settings file. */
static err *resolve(const char *place, const settings_values *own, settings *file, archive_config *out)
{
    *out = own->archive;
    if (!place)
        return NULL;
    if (!place_is_settings_file(place)) {
        out->store.location = place;
        return NULL;
    }
    TRY(settings_load_other(file, place));
    *out = file->values.archive;
    out->engine = own->archive.engine;
    if (own->archive.store.rate_limit || own->turbo)
        out->store.rate_limit = own->archive.store.rate_limit;
    return NULL;
}

static void say_totals(const invocation *call, const copy_totals *totals)
{
    const copy_request *request = &((const arguments *)call->arguments)->request;
    uint64_t backups = totals->backups, files = totals->wal_files, objects = totals->objects,
             bytes = totals->bytes, mended = totals->mended, unchecked = totals->unchecked;
    double seconds = clock_elapsed() - call->started;
    if (call->json) {
        say_json(json_pack("{sb so so so so so so so sf}", "ok", totals->problems.count == 0, "backups",
                           json_u64(backups), "wal_files", json_u64(files), "objects", json_u64(objects),
                           "size", json_u64(bytes), "mended", json_u64(mended), "unchecked",
                           json_u64(unchecked), "problems", json_strings(&totals->problems), "seconds",
                           seconds),
                 0);
        return;
    }
    say("Copied %" PRIu64 " backup(s) and %" PRIu64 " WAL file(s) to %s: %s in %s.", backups, files,
        request->to.store.location ? request->to.store.location : "the archives that lacked them",
        format_size(bytes).text, format_duration(seconds).text);
    if (mended > 0)
        say("Replaced %" PRIu64 " damaged object(s) there.", mended);
    if (unchecked > 0)
        say("The content of %" PRIu64 " object(s) was not checked, since their key is not set.", unchecked);
    if (totals->problems.count == 0)
        return;
    say(request->follow ? "The copy was not whole at some time:" : "The copy is not whole:");
    VEC_EACH (problem, &totals->problems)
        say("  %s", *problem);
    say("Put the objects back in the source and copy again. If there are none, take a full backup and copy "
        "that.");
}

static err *copy_between(invocation *call, settings *source, settings *destination)
{
    arguments *given = call->arguments;
    copy_request *request = &given->request;
    TRY(resolve(given->from, &call->settings.values, source, &request->from));
    TRY(resolve(given->to, &call->settings.values, destination, &request->to));
    request->from.store.as_of = call->settings.values.archive.store.as_of;
    request->to.store.as_of = 0;
    if (!request->from.store.location)
        return err_hint(err_new(ERR_INVALID, "no source is named"), "give --from or --archive");
    if ((request->from.branch && *request->from.branch) || (request->to.branch && *request->to.branch))
        return err_new(ERR_INVALID, "a branch is copied with its archive; leave --branch out");
    copy_totals totals = COPY_TOTALS_NONE;
    cancel_on_signals();
    err *e = archive_copy(request, &totals);
    if (!e)
        say_totals(call, &totals);
    if (!e && !request->follow && totals.problems.count > 0)
        call->exit_code = EXIT_DAMAGED;
    copy_totals_free(&totals);
    return e;
}

static err *catch_up(invocation *call)
{
    const arguments *given = call->arguments;
    mirror_set mirrors;
    if (given->from || given->to || given->request.backup || given->request.follow)
        return err_new(ERR_INVALID, "--catch-up takes none of --from, --to, --backup-name and --follow");
    if (!call->settings.values.archive.store.location)
        return err_hint(err_new(ERR_INVALID, "no archive is named"), "give --archive");
    cancel_on_signals();
    TRY(archive_open(&call->settings.values.archive, &call->archive));
    TRY(archive_mirrors(call->archive, &mirrors));
    if (mirrors.count == 0)
        return err_hint(err_new(ERR_INVALID, "%s has no mirrors", archive_location(call->archive)),
                        "name some with `wal-c policy --mirrors`");
    copy_totals totals = COPY_TOTALS_NONE;
    err *e = mirrors_catch_up(call->archive, &totals);
    if (!e)
        say_totals(call, &totals);
    if (!e && totals.problems.count > 0)
        call->exit_code = EXIT_DAMAGED;
    copy_totals_free(&totals);
    return e;
}

static err *run(invocation *call)
{
    const arguments *given = call->arguments;
    if (given->catches_up)
        return catch_up(call);
    if (!given->to)
        return err_new(ERR_INVALID, "--to is missing");
    if (given->request.follow && given->request.backup)
        return err_new(ERR_INVALID, "--follow copies everything, so it cannot go with --backup-name");
    if (given->request.interval < SHORTEST_INTERVAL)
        return err_new(ERR_INVALID, "--interval is shorter than 100ms");
    settings source, destination;
    settings_init(&source);
    settings_init(&destination);
    err *e = copy_between(call, &source, &destination);
    settings_free(&source);
    settings_free(&destination);
    return e;
}

const command copy_command = {
    .name = "copy",
    .group = "Keep house",
    .summary = "copy the archive to another, once or continually",
    .details =
        "Copies backups, WAL and branches as they are stored, and only what the destination lacks, so the "
        "same command again resumes. It checks what it moves, replaces what is damaged in the destination, "
        "and "
        "exits with 3 if the copy is not whole. It passes on no deletion: run `expire` on the copy too.",
    .example = "copy --to s3://other-region/prod --follow",
    .options = options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_NICE | SETTINGS_ENGINE,
    .has_json = true,
    .opens_archive_itself = true,
    .archive_is_optional = true,
    .run = run,
};
