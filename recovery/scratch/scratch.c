/* Making a scratch server, isolating it, and removing it. */
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "postgres/conf_values.h"
#include "postgres/server.h"
#include "recovery/scratch/state.h"

#define ACCESS_RULE "local all all trust\n"

typedef VEC(forced_setting) forced_settings;

/* The PG* variables describe production. They would lead us there, or demand what the copy lacks. */
static void forget_connection_variables(void)
{
    AUTO_STRINGS strings names = {0};
    for (char **assignment = environ; *assignment; assignment++)
        strings_add(&names, str_copy_n(*assignment, strcspn(*assignment, "=")));
    VEC_EACH (name, &names)
        if (session_reads_variable(*name))
            unsetenv(*name);
}

err *scratch_open(const char *parent, const char *command, scratch **out)
{
    scratch_directory directory;
    TRY(scratch_directory_open(parent, command, &directory));
    *out = NEW(scratch);
    (*out)->directory = directory;
    forget_connection_variables();
    return NULL;
}

err *scratch_close(scratch *s, err *outcome)
{
    if (!s)
        return outcome;
    err *left = scratch_directory_close(&s->directory);
    free(s->programs);
    free(s->superuser);
    free(s->options);
    free(s->any_database);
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
    TRY(e);

    s->server = postmaster_of(s->directory.data);
    s->is_promoted = out->state == SERVER_PROMOTED;
    TRY(server_find_programs(out->backup.server_version / 10000, server->programs, &s->programs));
    return scratch_find_way_in(s, &server->connection);
}

uint64_t scratch_downloaded(const scratch *s)
{
    (void)s;
    return 0;
}
