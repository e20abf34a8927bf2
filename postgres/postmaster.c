#include "postgres/postmaster.h"

#include <stdio.h>

#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/control.h"

postmaster postmaster_of(const char *data_directory)
{
    enum { PID, DIRECTORY, STARTED, PORT, SOCKET_DIRECTORY, ADDRESS, MEMORY_KEY, STATUS, LINES };
    AUTO_FREE char *path = path_join(data_directory, "postmaster.pid");
    AUTO_BUF buf text = {0};
    err_free(file_read_all(path, &text));
    const char *lines[LINES];
    char *cursor = text.data;
    for (int i = 0; i < LINES; i++) {
        const char *line = text_next_line(&cursor);
        lines[i] = line ? line : "";
    }
    /* A single-user server writes its pid negated. */
    postmaster found = {.pid = (pid_t)labs(strtol(lines[PID], NULL, 10)),
                        .started_at = strtoll(lines[STARTED], NULL, 10),
                        .port = label_of("%s", lines[PORT]),
                        .ready = text_starts_with(lines[STATUS], "ready")};
    const char *address = text_equal(lines[ADDRESS], "*") ? "localhost" : lines[ADDRESS];
    snprintf(found.host, sizeof found.host, "%s",
             *lines[SOCKET_DIRECTORY] ? lines[SOCKET_DIRECTORY] : address);
    return found;
}

bool server_is_running(const char *data_directory)
{
    return process_is_alive(postmaster_of(data_directory).pid);
}

static bool has_file(const char *data_directory, const char *name)
{
    AUTO_FREE char *path = path_join(data_directory, name);
    return file_exists(path);
}

bool server_runs_as_primary(const char *data_directory)
{
    return server_is_running(data_directory) && has_file(data_directory, CONTROL_PATH) &&
           !has_file(data_directory, "standby.signal") && !has_file(data_directory, "recovery.signal");
}
