/* What the commands that restore share: the options that name a target, and the report. */
#pragma once

#include "cmd/cli/command.h"
#include "cmd/commands/host_options.h"
#include "recovery/restore/restore.h"

typedef struct {
    restore_request request;
    /* The flags that `with_recovery_request` turns into the request's target and the server's description. */
    const char *time, *position, *xid, *name;
    bool consistent;
    bool as_copy, take_over, standby, pause, start, instant, thin;
} recovery_arguments;

#define ARGUMENT(field) offsetof(recovery_arguments, field)

/* clang-format off */
#define TARGET_OPTIONS \
    {"to-time", 0, OPTION_TEXT, ARGUMENT(time), .value = "TIME", \
     .help = "stop after the last commit at or before this time, such as \"2026-01-31 09:30:00+01\" or " \
             "\"15 minutes ago\""}, \
    {"to-lsn", 0, OPTION_TEXT, ARGUMENT(position), .value = "X/Y", \
     .help = "stop after the last record that starts at or before this LSN"}, \
    {"to-xid", 0, OPTION_TEXT, ARGUMENT(xid), .value = "N", .help = "stop after this transaction ends"}, \
    {"to-name", 0, OPTION_TEXT, ARGUMENT(name), .value = "NAME", \
     .help = "stop at the newest restore point of this name"}, \
    {"to-consistent", 0, OPTION_SWITCH, ARGUMENT(consistent), .help = "stop at the end of the backup"}, \
    {"before", 0, OPTION_SWITCH, ARGUMENT(request.goal.target.before), .help = "stop just short of the target"}, \
    {"timeline", 0, OPTION_NUMBER, ARGUMENT(request.goal.timeline), .value = "N", .min = 1, \
     .help = "follow this timeline (default: the one that holds the target, or the cluster's)"}, \
    {"backup", 0, OPTION_TEXT, ARGUMENT(request.goal.backup), .value = "NAME", \
     .help = "start from this backup (default: the newest that leads to the target)"}

#define PROGRAMS_OPTION \
    {"pg-bin", 0, OPTION_PATH, ARGUMENT(request.server.programs), .value = "DIR", \
     .help = "where pg_ctl is (default: search for it)"}

#define INSTANT_OPTIONS \
    {"instant", 0, OPTION_SWITCH, ARGUMENT(instant), \
     .help = "start the server at once, and fetch its data while it runs; implies --start"}, \
    {"thin", 0, OPTION_SWITCH, ARGUMENT(thin), \
     .help = "the same for a copy or a branch, fetching only what is read; `wal-c fill` fetches the rest"}

#define START_OPTIONS \
    {"start", 0, OPTION_SWITCH, ARGUMENT(start), .help = "start the server, and return when it is ready"}, \
    PORT_OPTION(ARGUMENT(request.server.changes)), \
    SET_OPTIONS(ARGUMENT(request.server.changes)), \
    PROGRAMS_OPTION, \
    {"dry-run", 0, OPTION_SWITCH, ARGUMENT(request.dry_run), .help = "prove and print the plan, and change nothing"}
/* clang-format on */

MUST_USE err *parse_xid(const char *text, uint32_t *xid);
/* Gives the server the settings for its hooks, which it borrows from `saved` and `hidden_variables`. */
MUST_USE err *give_saved_settings(invocation *call, new_server *server, buf *saved,
                                  strings *hidden_variables);
/* Completes the request from the arguments, which start with recovery_arguments, and the settings. */
MUST_USE err *with_recovery_request(invocation *call,
                                    err *(*use)(invocation *call, restore_request *request));
/* Runs a command whose arguments are recovery_arguments. */
MUST_USE err *run_recovery(invocation *call);
