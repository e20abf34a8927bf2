#include "preload/server.h"

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fillmap/map.h"
#include "postgres/versions.h"

/* The server exports these, with the same types in every version that the library accepts. */
extern bool IsBinaryUpgrade, IsUnderPostmaster, am_walsender, enableFsync, fullPageWrites;
extern int MyBackendType;
extern volatile uint32_t CritSectionCount;
extern volatile sig_atomic_t ProcDiePending, QueryCancelPending;
const char *GetBackendTypeDesc(int type);
const char *GetConfigOption(const char *name, bool missing_ok, bool restrict_privileged);
void SetConfigOption(const char *name, const char *value, int context, int source);
bool IsTransactionState(void);
bool PostmasterIsAliveInternal(void);
bool errstart(int level, const char *domain);
int errmsg_internal(const char *format, ...);
void errfinish(const char *file, int line, const char *function);

enum { LEVEL_LOG = 15, CONTEXT_POSTMASTER = 1, SOURCE_OVERRIDE = 10 };

int server_major(void)
{
    static int major;
    if (!major)
        major = major_of((int)strtol(server_setting("server_version_num"), NULL, 10));
    return major;
}

const void *server_magic(void)
{
    static struct magic {
        int length, version, function_arguments, index_keys, name_length, float8_by_value;
        char vendor[32];            /* from 15 on */
        const char *name, *release; /* from 18 on */
    } magic = {0, 0, 100, 32, 64, 1, "PostgreSQL", "wal-c", WAL_C_VERSION};
    int major = server_major();
    if (!major_is_known(major))
        server_fail(
            "this library knows PostgreSQL %d to %d, and not %d; run `wal-c fill` on the directory first",
            PG_OLDEST_MAJOR, PG_NEWEST_MAJOR, major);
    magic.version = major * 100;
    magic.length = major_has(major, PG_HAS_NAME_IN_MAGIC)     ? (int)sizeof magic
                   : major_has(major, PG_HAS_VENDOR_IN_MAGIC) ? (int)offsetof(struct magic, name)
                                                              : (int)offsetof(struct magic, vendor);
    return &magic;
}

/* An extension may call from a thread of its own, on which nothing of the server may be used. */
static bool is_main_thread(void)
{
    return gettid() == getpid();
}

#define REPORT(level, format)                                                                                \
    do {                                                                                                     \
        char text[2048];                                                                                     \
        va_list arguments;                                                                                   \
        va_start(arguments, format);                                                                         \
        vsnprintf(text, sizeof text, format, arguments);                                                     \
        va_end(arguments);                                                                                   \
        if (is_main_thread() && errstart(level, NULL)) {                                                     \
            errmsg_internal("wal-c: %s", text);                                                              \
            errfinish(FILL_LIBRARY, 0, NULL);                                                                \
        }                                                                                                    \
    } while (0)

void server_log(const char *format, ...)
{
    REPORT(LEVEL_LOG, format);
}

void server_fail(const char *format, ...)
{
    int level_error = major_has(server_major(), PG_HAS_CLIENT_ONLY_WARNINGS) ? 21 : 20;
    REPORT(level_error, format);
    abort();
}

const char *server_setting(const char *name)
{
    return GetConfigOption(name, true, false);
}

void server_force_setting(const char *name, const char *value)
{
    SetConfigOption(name, value, CONTEXT_POSTMASTER, SOURCE_OVERRIDE);
}

bool server_is_upgrading(void)
{
    return IsBinaryUpgrade;
}

bool server_syncs(void)
{
    return enableFsync;
}

bool server_logs_whole_pages(void)
{
    return fullPageWrites;
}

bool process_replays(void)
{
    return strcmp(GetBackendTypeDesc(MyBackendType), "startup") == 0;
}

bool process_sends_wal(void)
{
    return am_walsender && is_main_thread();
}

bool process_serves_client(void)
{
    return IsUnderPostmaster && is_main_thread() && IsTransactionState();
}

bool process_may_change_settings(void)
{
    return is_main_thread() && !IsTransactionState();
}

bool process_may_fail(bool reads_relation)
{
    /* From 18 on a relation is read inside a critical section, and an error is raised only after that. */
    return CritSectionCount <=
           (reads_relation && major_has(server_major(), PG_READS_IN_CRITICAL_SECTION) ? 1U : 0U);
}

/* Once a commit has begun, an error could no longer undo it. */
bool process_is_interrupted(void)
{
    return (QueryCancelPending || ProcDiePending) && IsTransactionState();
}

bool process_is_unwanted(void)
{
    char text[4096] = "";
    int fd = open("postmaster.pid", O_RDONLY | O_CLOEXEC);
    bool is_stopping = fd >= 0 && read(fd, text, sizeof text - 1) > 0 && strstr(text, "\nstopping");
    if (fd >= 0)
        close(fd);
    return is_stopping || (IsUnderPostmaster && !PostmasterIsAliveInternal());
}
