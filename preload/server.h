/*
 * All that the library uses of the server that has loaded it. It is built without PostgreSQL's headers, so
 * that one file serves every version. What differs between versions is in server.c.
 */
#pragma once

#include "base/common.h"

int server_major(void);
/* The block by which the server recognises a library for its version. */
const void *server_magic(void);

void server_log(const char *format, ...) PRINTF_LIKE(1, 2);
/* Ends the statement, or the postmaster if that is starting. */
_Noreturn void server_fail(const char *format, ...) PRINTF_LIKE(1, 2);

/* NULL if this version has no such setting. */
const char *server_setting(const char *name);
/* In this process and its later children, until the server stops. */
void server_force_setting(const char *name, const char *value);

bool server_is_upgrading(void);
bool server_syncs(void);
bool server_logs_whole_pages(void);

/* These are about the calling process. */
bool process_replays(void);
bool process_sends_wal(void);
bool process_serves_client(void);
bool process_may_change_settings(void);
/* Whether an error would now only end the process's work, and not the whole server. */
bool process_may_fail(bool reads_relation);
/* Whether its statement has been cancelled, or its session told to end. */
bool process_is_interrupted(void);
/* Whether its postmaster is stopping or dead. This reads a file. */
bool process_is_unwanted(void);
