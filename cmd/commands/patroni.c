/* The commands that Patroni runs, with the arguments that it passes. */
#include "backup/source/fill_traces.h"
#include "cmd/commands/clone_run.h"
#include "cmd/commands/destination_options.h"
#include "cmd/commands/recovery_options.h"
#include "postgres/tablespace_fence.h"

typedef struct {
    recovery_arguments recovery; /* first, where run_recovery and its options expect it */
    clone_request clone;
    const char *source, *unused;
    bool keep_data;
} arguments;

#define AT(field) offsetof(arguments, field)

/* clang-format off */
#define NODE_OPTIONS \
    {"datadir", 0, OPTION_PATH, ARGUMENT(request.server.place.directory), .value = "DIR", \
     .help = "the node's data directory"}, \
    {"scope", 0, OPTION_TEXT, AT(unused), .value = "NAME", .help = "ignored: the settings name the archive"}, \
    {"no_params", 0, OPTION_TEXT, AT(unused), .value = "BOOL"}, \
    DESTINATION_OPTIONS(ARGUMENT(request.server.place)), \
    SET_OPTIONS(ARGUMENT(request.server.changes))

/* Patroni passes on every key of the method's section, even those that are meant for itself. */
#define REPLICA_OPTIONS \
    {"connstring", 0, OPTION_TEXT, AT(source), .value = "CONNINFO", .help = "the member to follow"}, \
    {"keep_data", 0, OPTION_SWITCH, AT(keep_data), .help = "as --delta"}, \
    {"role", 0, OPTION_CHOICE, AT(unused), .value = "replica"}, \
    {"no_leader", 0, OPTION_TEXT, AT(unused), .value = "BOOL"}, \
    {"no_master", 0, OPTION_TEXT, AT(unused), .value = "BOOL"}

static const option restore_options[] = {
    NODE_OPTIONS,
    REPLICA_OPTIONS,
    {0},
};

static const option clone_options[] = {
    NODE_OPTIONS,
    REPLICA_OPTIONS,
    {"jobs", 'j', OPTION_NUMBER, AT(clone.connections), .value = "N", .min = 1, .max = 1024,
     .help = "connections that copy (default: more while that is faster)"},
    {0},
};

static const option bootstrap_options[] = {
    NODE_OPTIONS,
    TARGET_OPTIONS,
    {"take-over", 0, OPTION_SWITCH, ARGUMENT(take_over),
     .help = "become the cluster even though there is a target"},
    {"replace-primary", 0, OPTION_SWITCH, ARGUMENT(request.server.replaces_primary),
     .help = "become the cluster even though its primary is alive"},
    {"as-copy", 0, OPTION_SWITCH, ARGUMENT(as_copy), .help = "make a copy even though there is none"},
    {"accept-gap", 0, OPTION_SWITCH, ARGUMENT(request.goal.accept_gap),
     .help = "recover up to missing WAL, and give up what follows it"},
    {0},
};
/* clang-format on */

static err *describe_node(arguments *given)
{
    destination_request *where = &given->recovery.request.server.place;
    given->recovery.request.server.start = START_BY_PATRONI;
    /* Without keep_data Patroni has tried to remove the directory, and fails at a fence or a guard. */
    where->delta |=
        given->keep_data ||
        (where->directory && (fence_stands(where->directory) || directory_has_fill_traces(where->directory)));
    return where->directory ? NULL
                            : err_hint(err_new(ERR_INVALID, "--datadir is missing"),
                                       "Patroni passes it unless the method has no_params");
}

/* Patroni passes an empty one while there is no leader. */
static const char *source_of(const arguments *given)
{
    return given->source && *given->source ? given->source : NULL;
}

static err *run_bootstrap(invocation *call)
{
    TRY(describe_node(call->arguments));
    return run_recovery(call);
}

static err *run_replica_restore(invocation *call)
{
    arguments *given = call->arguments;
    given->recovery.standby = true;
    given->recovery.request.server.upstream.primary = source_of(given);
    return run_bootstrap(call);
}

static err *run_replica_clone(invocation *call)
{
    arguments *given = call->arguments;
    TRY(describe_node(given));
    if (!source_of(given))
        return err_hint(err_new(ERR_INVALID, "--connstring names no member to clone"),
                        "this method needs a running member, so it cannot have no_leader");
    given->recovery.request.server.then = THEN_FOLLOW;
    given->clone.source = (connection_config){.database = given->source};
    return run_clone(call, &given->recovery.request.server, &given->clone);
}

const command patroni_restore_command = {
    .name = "patroni restore",
    .group = "For Patroni",
    .summary = "build a replica from the archive; for create_replica_methods",
    .details =
        "Like `restore --standby`, but leaves the configuration and the start to Patroni. Fails if the "
        "archive has no backup or is not the leader's, so that Patroni tries its next method.",
    .example = "patroni restore --datadir=/nvme/pg --connstring='host=db1 user=replicator'",
    .options = restore_options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .run = run_replica_restore,
};

const command patroni_clone_command = {
    .name = "patroni clone",
    .group = "For Patroni",
    .summary = "build a replica from a running member; for create_replica_methods",
    .details = "Like `clone`, but leaves the configuration, the slot and the start to Patroni.",
    .example = "patroni clone --datadir=/nvme/pg --connstring='host=db1 user=replicator'",
    .options = clone_options,
    .arguments_size = sizeof(arguments),
    .archive_is_optional = true,
    .run = run_replica_clone,
};

const command patroni_bootstrap_command = {
    .name = "patroni bootstrap",
    .group = "For Patroni",
    .summary = "restore a cluster's first node from the archive; for bootstrap.method",
    .details = "Like `restore`, but leaves all configuration other than the recovery's, and the start, to "
               "Patroni. The method needs keep_existing_recovery_conf: true.",
    .example = "patroni bootstrap --datadir=/nvme/pg",
    .options = bootstrap_options,
    .arguments_size = sizeof(arguments),
    .settings = SETTINGS_ENGINE,
    .run = run_bootstrap,
};
