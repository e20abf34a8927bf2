/* Other programs, and facts about this one. */
#pragma once

#include <sys/types.h>

#include "base/buf.h"

typedef struct {
    const char *const *argv;        /* NULL-terminated; argv[0] is a path */
    const char *const *environment; /* NULL-terminated; NULL inherits ours */
    bool merge_stderr;              /* otherwise it goes where ours does */
    double timeout;                 /* seconds; 0 waits until cancelled */
} process_spec;

/*
 * Runs a program with no standard input and appends what it prints to `output`.
 * Fails unless it exits with 0; the message never quotes arguments or output, which may be secret.
 */
MUST_USE err *process_run(const process_spec *spec, buf *output);

/* Takes only the CPU and disk time that nothing else wants. Holds for this thread and those it starts. */
MUST_USE err *process_become_idle(void);

bool process_is_alive(pid_t pid);
/*
 * Runs `body` in a fork that holds nothing of ours but the descriptor `kept`: not our process group,
 * directory or log. It always exits with 0, since a postmaster that is PID 1 adopts it and takes anything
 * else for a crash. The process must have no other thread.
 */
MUST_USE err *process_detach(const char *name, int kept, void (*body)(void *argument), void *argument);

/* These return a string that is the caller's. */
char *process_own_path(void);
char *process_host_name(void);
char *process_user_name(uid_t user);
/* NULL if the user has none. */
char *process_home(void);
