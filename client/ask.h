/* One request to a daemon. */
#pragma once

#include "client/arguments.h"
#include "wal/daemon/wire.h"

typedef struct {
    char answer;       /* DAEMON_DONE, DAEMON_ABSENT or DAEMON_FAILED; 0 if there was none */
    char reason[4096]; /* why it failed, or why there was none */
} daemon_answer;

/* Has hung up when it returns, which makes the daemon drop a request that it has not answered. */
void ask_daemon(const arguments *given, daemon_answer *out);
