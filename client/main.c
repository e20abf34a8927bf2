/* wal-c-client: the hooks as requests to `wal-c daemon SOCKET`, or else as wal-c itself. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/ask.h"

/* The exit codes of `wal-c wal-push` and `wal-c wal-fetch`. */
enum { EXIT_FAILED = 1, EXIT_ABSENT = 74, EXIT_STOP_RECOVERY = 200 };

static const char usage[] =
    "Usage: wal-c-client SOCKET wal-push NAME [OPTIONS]\n"
    "       wal-c-client SOCKET wal-fetch NAME DESTINATION [OPTIONS]\n\n"
    "Asks `wal-c daemon SOCKET`, and runs wal-c itself if that does not answer. Exit codes are wal-c's.\n\n"
    "  -timeout TIME             how long to wait for the answer (default 60s)\n"
    "  -connection-timeout TIME  how long to wait for a connection (default 5s)\n"
    "  --config FILE             wal-c's settings, for when it has to run\n\n"
    "Any other option is wal-c's, and goes straight to it.\n";

/* Hooks run in their data directory. Anywhere else, PGDATA stands in for it, as it does in the daemon. */
static const char *in_data_directory(const char *folder, const char *path)
{
    static char whole[2 * PATH_MAX];
    const char *data_directory = getenv("PGDATA");
    if (!data_directory || !*data_directory || access("pg_wal", F_OK) == 0)
        data_directory = ".";
    if (*path == '/')
        return path;
    snprintf(whole, sizeof whole, "%s/%s%s", data_directory, folder, path);
    return whole;
}

/* A standby asks again by itself. Any other server would take a plain failure for the end of the WAL. */
static int failure_code(const arguments *given)
{
    char signal_file[2 * PATH_MAX];
    if (given->pushes)
        return EXIT_FAILED;
    snprintf(signal_file, PATH_MAX, "%s",
             in_data_directory("", given->destination ? given->destination : "pg_wal/RECOVERYXLOG"));
    /* A wrapper may name a destination elsewhere. The server is then the one in the working directory. */
    if (!strstr(signal_file, "/pg_wal/") && access("global/pg_control", F_OK) == 0)
        return access("standby.signal", F_OK) == 0 ? EXIT_FAILED : EXIT_STOP_RECOVERY;
    /* Finds the data directory from the text of the path, since pg_wal is often a symbolic link. */
    char *end = signal_file;
    for (int levels = 0; levels < 2 && end; levels++)
        if ((end = strrchr(signal_file, '/')))
            *end = '\0';
    if (!end)
        return EXIT_STOP_RECOVERY;
    snprintf(end, PATH_MAX, "/standby.signal");
    return access(signal_file, F_OK) == 0 ? EXIT_FAILED : EXIT_STOP_RECOVERY;
}

/* `words` has room for the command before `given->passed_on`, which lies in it. Returns only on failure. */
static void run_wal_c(const arguments *given, const char **words)
{
    static const char program[] = "wal-c";
    char beside[PATH_MAX + sizeof program] = "";
    words += given->pushes;
    words[0] = program;
    words[1] = given->pushes ? "wal-push" : "wal-fetch";
    words[2] = given->pushes ? in_data_directory(strchr(given->name, '/') ? "" : "pg_wal/", given->name)
                             : given->name;
    if (!given->pushes)
        words[3] = in_data_directory("", given->destination);
    char *slash = readlink("/proc/self/exe", beside, PATH_MAX - 1) > 0 ? strrchr(beside, '/') : NULL;
    if (slash) {
        memcpy(slash + 1, program, sizeof program);
        execv(beside, (char *const *)words);
    }
    execvp(program, (char *const *)words);
    fprintf(stderr, "ERROR: run wal-c, from beside wal-c-client or from PATH: %s\n", strerror(errno));
}

static int run(int argc, char **argv, const char **words)
{
    arguments given = {.passed_on = words + 4};
    daemon_answer reply = {0};
    const char *mistake = arguments_parse(argc, argv, &given);
    if (mistake) {
        fprintf(stderr, "ERROR: %s\n\n%s", mistake, usage);
        return failure_code(&given);
    }
    if (!given.needs_wal_c)
        ask_daemon(&given, &reply);
    if (reply.answer == DAEMON_DONE)
        return 0;
    if (reply.answer == DAEMON_ABSENT)
        return EXIT_ABSENT;
    if (reply.answer == DAEMON_FAILED) {
        fprintf(stderr, "ERROR: %s\n", reply.reason);
        return failure_code(&given);
    }
    if (!given.needs_wal_c)
        fprintf(stderr, "WARNING: no answer on \"%s\" (%s); running wal-c\n", given.socket, reply.reason);
    run_wal_c(&given, words);
    return failure_code(&given);
}

int main(int argc, char **argv)
{
    const char *only = argc == 2 ? argv[1] : "";
    if (strcmp(only, "--version") == 0)
        return puts("wal-c-client version " WAL_C_VERSION) < 0;
    if (strcmp(only, "--help") == 0 || strcmp(only, "-h") == 0)
        return fputs(usage, stdout) < 0;
    const char **words = calloc((size_t)argc + 5, sizeof *words);
    int code = words ? run(argc, argv, words) : EXIT_STOP_RECOVERY;
    free(words);
    return code;
}
