#include "base/when.h"
#include "cmd/cli/command.h"
#include "cmd/cli/output.h"
#include "wal/writer/resolution.h"

typedef struct {
    unsigned keep;
} arguments;

static const option options[] = {
    {"keep", 0, OPTION_NUMBER, offsetof(arguments, keep), .value = "TIMELINE", .min = 1,
     .help = "make this timeline the cluster's, and give up the others' commits"},
    {0},
};

static json_t *json_side(const split_side *side, const resolution *result)
{
    json_t *last = side->last_commit ? json_pack("{so so}", "time", json_time(side->last_commit_time), "lsn",
                                                 json_lsn(side->last_commit))
                                     : json_null();
    json_t *described = json_pack("{sI sb so so so sb}", "timeline", (json_int_t)side->timeline,
                                  "may_be_running", side->may_be_running, "own_wal_from",
                                  side->parts_at == LSN_NEVER ? json_null() : json_lsn(side->parts_at),
                                  "end_lsn", json_lsn(side->head), "last_own_commit", last, "given_up",
                                  result->cluster && side->timeline != result->cluster);
    server_place_put(&side->server, described);
    return described;
}

static void report_json(const resolution *result)
{
    json_t *sides = json_array();
    VEC_EACH (side, &result->sides)
        json_array_append_new(sides, json_side(side, result));
    say_json(json_pack("{sb so sb so}", "split", result->was_split && !result->cluster, "timeline",
                       result->cluster ? json_integer(result->cluster) : json_null(), "changed",
                       result->has_changed, "sides", sides),
             0);
}

static char *describe_commits(const split_side *side)
{
    if (side->last_commit)
        return str_format("commits from LSN %s on, the last at %s (LSN %s)", format_lsn(side->parts_at).text,
                          format_when(side->last_commit_time).text, format_lsn(side->last_commit).text);
    return str_format(side->is_unreadable ? "WAL from LSN %s on, which cannot be read here"
                                          : "WAL from LSN %s on, with no commit in it",
                      format_lsn(side->parts_at).text);
}

static void show_twins(const resolution *result)
{
    say("The archive is split: two primaries have written timeline %u, as a started copy of a data directory "
        "does.",
        result->twins);
    say("It holds the WAL of the one that came first. The other was refused: its log says \"different "
        "content\", "
        "and its commits are not archived.");
    say("\nIf the refused server is production, stop the copy, and give production a new archive:");
    say("  wal-c init --force --archive NEW_PATH, and then wal-c backup-push");
    if (result->sides.count == 1)
        say("If it is the copy, stop it and run: wal-c resolve --keep %u", result->sides.items[0].timeline);
    else
        say("If it is the copy, stop it, and settle the following.\n");
}

static void show_split(const resolution *result)
{
    if (result->twins)
        show_twins(result);
    if (result->sides.count == 1)
        return;
    say("The archive is split: these timelines were written at the same time, by different primaries.");
    VEC_EACH (side, &result->sides) {
        AUTO_FREE char *place = server_place_describe(&side->server);
        AUTO_FREE char *commits = describe_commits(side);
        say("\nTimeline %u, written on %s%s", side->timeline, place,
            side->may_be_running ? ", which may still be running" : "");
        say("  Only this side has its %s.", commits);
    }
    say("\nStop the primaries that should not run, then choose with: wal-c resolve --keep TIMELINE");
    say("To look at a side first: wal-c restore DIR --as-copy --timeline TIMELINE --start");
}

static void show_choice(const resolution *result)
{
    say("Timeline %u is the cluster's now.", result->cluster);
    VEC_EACH (side, &result->sides) {
        if (side->timeline == result->cluster)
            continue;
        AUTO_FREE char *place = server_place_describe(&side->server);
        AUTO_FREE char *commits = describe_commits(side);
        say("Given up: timeline %u's %s.", side->timeline, commits);
        say("Until the next expiry, this brings it back: wal-c restore DIR --as-copy --timeline %u",
            side->timeline);
        if (side->may_be_running)
            say("Stop its server, on %s: another commit there splits the archive again.", place);
    }
}

static void show_cluster(const resolution *result)
{
    if (result->sides.count == 0) {
        say("The archive is not split: it holds no WAL yet.");
        return;
    }
    const split_side *side = result->sides.items;
    AUTO_FREE char *place = server_place_describe(&side->server);
    say("The archive is not split. The cluster is timeline %u, written on %s.", side->timeline, place);
    if (side->is_replaced)
        say("A restore or promotion has replaced its primary, and has archived nothing. If that one was "
            "abandoned: wal-c resolve --keep %u",
            side->timeline);
}

static err *run(invocation *call)
{
    resolution result;
    err *e = resolve(call->archive, ((const arguments *)call->arguments)->keep, &result);
    if (!e)
        (call->json           ? report_json
         : result.has_changed ? show_choice
         : result.was_split   ? show_split
                              : show_cluster)(&result);
    resolution_free(&result);
    return e;
}

const command resolve_command = {
    .name = "resolve",
    .group = "Recover",
    .summary = "show the sides of a split archive, or choose one",
    .details =
        "An archive is split when two primaries have committed at the same time. This shows each side's "
        "host and last commit. With --keep it makes one side the cluster, and says which commits that "
        "gives up. It removes nothing, so the choice can be changed until the next expiry.",
    .example = "resolve --keep 2",
    .options = options,
    .arguments_size = sizeof(arguments),
    .has_json = true,
    .run = run,
};
