/* Making a scratch server, isolating it, and removing it. */
#include "recovery/scratch/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "postgres/conf_values.h"
#include "recovery/instant/state.h"
#include "recovery/scratch/access.h"
#include "recovery/scratch/directory.h"

#define ACCESS_RULE "local all all trust\n"
#define LONGEST_QUOTE 600

struct scratch {
    scratch_directory directory;
    way_in way; /* set once the server runs */
};

typedef VEC(forced_setting) forced_settings;

err *scratch_open(const char *parent, const char *command, scratch **out)
{
    scratch_directory directory;
    if (strchr(parent, ','))
        return err_new(ERR_INVALID, "--scratch has a comma, which libpq would take for a list of sockets");
    TRY(err_hint(scratch_directory_open(parent, command, &directory), "name another place with --scratch"));
    scratch_directory_start_sweeper(&directory);
    *out = NEW(scratch);
    (*out)->directory = directory;
    way_in_forget_variables();
    return NULL;
}

/* A restore's advice would be to resume, but the directory is about to go. The server gives us only text. */
static err *explain_full_disk(const scratch *s, err *e)
{
    const char *message = e ? err_message(e) : "";
    bool is_full = strstr(message, strerror(ENOSPC)) || strstr(message, strerror(EDQUOT));
    if (!is_full || (err_system_code(e) && !strstr(message, s->directory.path)))
        return e;
    AUTO_FREE char *parent = path_parent(s->directory.path);
    return err_first(err_hint(err_as_full(err_new(ERR_SYSTEM, "%s", message)),
                              "make room in \"%s\", or name a larger place with --scratch", parent),
                     e);
}

err *scratch_close(scratch *s, err *outcome)
{
    if (!s)
        return outcome;
    outcome = explain_full_disk(s, outcome);
    err *left = scratch_directory_close(&s->directory);
    way_in_free(&s->way);
    free(s);
    if (!outcome)
        return left;
    log_and_free(LOG_WARNING, left);
    return outcome;
}

const char *scratch_path(const scratch *s)
{
    return s->directory.path;
}

/* `sockets` and `rules` are borrowed. */
static void list_isolation(const new_server *server, const char *sockets, const char *rules,
                           forced_settings *list)
{
    const forced_setting always[] = {{"listen_addresses", ""},
                                     {"unix_socket_directories", sockets},
                                     {"unix_socket_group", ""},
                                     {"hba_file", rules},
                                     {"ssl", "off"},
                                     {"autovacuum", "off"},
                                     {"logging_collector", "off"},
                                     {"log_destination", "stderr"},
                                     /* Triggers can reach out, and Citus sends DDL to its workers. */
                                     {"session_replication_role", "replica"},
                                     {"citus.enable_ddl_propagation", "off"},
                                     /* These would hide damage, or the reason for a failure. */
                                     {"ignore_checksum_failure", "off"},
                                     {"ignore_invalid_pages", "off"},
                                     {"zero_damaged_pages", "off"},
                                     {"lc_messages", "C"}};
    for (size_t i = 0; i < COUNT_OF(always); i++)
        VEC_PUSH(list, always[i]);
    /*
     * With no workers, extensions stay loaded and their schedulers cannot run. A paused server needs its
     * primary's slots, so it is made quiet as any paused copy is.
     */
    if (!new_server_stays_in_recovery(server))
        VEC_PUSH(list, (forced_setting){"max_worker_processes", "0"});
    if (new_server_starts_unfinished(server))
        VEC_PUSH(list, (forced_setting){"fsync", "off"});
    VEC_PUSH(list, (forced_setting){0});
}

static void announce_nothing(const restore_request *request, const restore_result *planned)
{
    (void)request;
    (void)planned;
}

err *scratch_start(scratch *s, archive *a, const restore_request *wanted, scratch_kind kind,
                   plan_announcer announce, restore_result *out)
{
    AUTO_FREE char *rules = path_join(s->directory.path, "hba.conf");
    AUTO_FREE char *sockets = conf_join_list(&(strings){.items = (char *[]){s->directory.path}, .count = 1});
    AUTO_FREE char *tablespaces = path_join(s->directory.path, "tablespaces");
    *out = (restore_result){0};
    TRY(file_replace(rules, ACCESS_RULE, sizeof ACCESS_RULE - 1));

    restore_request request = *wanted;
    new_server *server = &request.server;
    forced_settings isolation = {0};
    server->place.directory = s->directory.data;
    server->place.tablespace_parent = tablespaces;
    server->role = ROLE_COPY;
    server->start = START_THROWAWAY;
    server->data = kind == SCRATCH_THIN ? DATA_THIN : DATA_FIRST;
    server->may_download_first = true;
    list_isolation(server, sockets, rules, &isolation);
    server->forced = isolation.items;
    err *e = restore(a, &request, announce ? announce : announce_nothing, out);
    VEC_FREE(&isolation);
    return e ? e : way_in_find(s->directory.data, &server->connection, server->programs, &s->way);
}

err *scratch_connect(scratch *s, const char *database, session **out)
{
    return way_in_connect(&s->way, database, out);
}

err *scratch_run(scratch *s, const char *program, const char *database, const char *const *arguments,
                 buf *output)
{
    return way_in_run(&s->way, program, database, arguments, output);
}

/* pg_dump writes to a file, because its custom format can note where each table is only if it can seek. */
err *scratch_dump(scratch *s, const char *database, const char *const *arguments, sink out)
{
    AUTO_FREE char *path = path_join(s->directory.path, "dump");
    AUTO_STRINGS strings all = {0};
    AUTO_BUF buf complaint = {0};
    AUTO_CLOSE int fd = -1;
    session *opening = NULL;
    TRY(scratch_connect(s, database, &opening));
    session_close(opening);
    strings_add(&all, str_format("--file=%s", path));
    for (; *arguments; arguments++)
        strings_add(&all, str_copy(*arguments));
    strings_add(&all, NULL);
    err *e = scratch_run(s, "pg_dump", database, (const char *const *)all.items, &complaint);
    if (e && !err_is(e, ERR_CANCELLED) && complaint.length > 0)
        e = err_first(err_new(ERR_SYSTEM, "%.*s", LONGEST_QUOTE, text_trim(complaint.data)), e);
    if (!e)
        e = file_open(path, O_RDONLY, &fd);
    unlink(path);
    return e ? e : file_stream(fd, path, 0, UINT64_MAX, out);
}

uint64_t scratch_downloaded(const scratch *s)
{
    fill_status status;
    return err_succeeded(fill_status_read(s->directory.data, &status)) ? status.downloaded : 0;
}
