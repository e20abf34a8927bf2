#include "recovery/branch/writer.h"

#include "archive/presence.h"
#include "archive/record.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/postmaster.h"
#include "postgres/server_processes.h"
#include "wal/objects/role.h"

#define WRITER_KEY OWN_FOLDER "writer.json"
/* Many times the archive_timeout that a restore sets. */
#define QUIET_SECONDS 900

err *branch_note_writer(archive *a, const char *data_directory)
{
    if (!archive_branch_name(a))
        return NULL;
    AUTO_FREE char *host = process_host_name();
    AUTO_JSON json_t *writer =
        json_pack("{so so}", "host", json_text(host), "data_directory", json_text(data_directory));
    return record_replace(archive_store(a), WRITER_KEY, writer, RECORD_COMPACT);
}

static bool runs_branch(const archive *branch, const char *data_directory)
{
    AUTO_ROLE server_role role = {0};
    bool has_role = err_succeeded(role_read(data_directory, &role));
    return server_is_running(data_directory) &&
           (!has_role || text_equal(role.branch, archive_branch_name(branch)));
}

/* The noted directory may have been moved. NULL if no server of the branch can be seen on this host. */
static char *find_moved_server(const archive *branch)
{
    AUTO_STRINGS strings servers = {0};
    server_processes_list_directories(&servers);
    VEC_EACH (server, &servers) {
        AUTO_ROLE server_role role = {0};
        err_free(role_read(*server, &role));
        if (!role.is_copy && text_equal(role.branch, archive_branch_name(branch)) &&
            text_equal(role.archive, archive_location(archive_main(branch))) &&
            server_runs_as_primary(*server))
            return str_copy(*server);
    }
    return NULL;
}

/* `*writer` stays NULL if none is noted. */
static err *read_writer(archive *branch, json_t **writer)
{
    AUTO_BUF buf text = {0};
    TRY(err_ignore(ERR_NOT_FOUND, store_get(archive_store(branch), WRITER_KEY, MIB, &text)));
    err_free(json_parse(&text, writer));
    return NULL;
}

err *branch_has_other_writer(archive *branch, const char *data_directory, bool *other)
{
    AUTO_JSON json_t *writer = NULL;
    AUTO_FREE char *here = process_host_name();
    TRY(read_writer(branch, &writer));
    *other = writer && !(text_equal(json_member_text(writer, "host"), here) &&
                         text_equal(json_member_text(writer, "data_directory"), data_directory));
    return NULL;
}

/* `*is_watched` is false if no watcher has spoken for the branch's server, so that silence proves nothing. */
static err *refuse_if_alive(archive *branch, bool *is_watched)
{
    AUTO_TERM_BOOK term_book book = {0};
    AUTO_PRESENCES presences running = {0}, alive = {0};
    TRY(term_book_load(branch, &book));
    TRY(presences_find_running(branch, &(term_book){0}, 0, &running));
    TRY(question_ask(branch, AWAIT_FIRST_ANSWER, &running, &alive));
    *is_watched = book.terms.count > 0 && VEC_LAST(&book.terms)->is_watched;
    if (alive.count == 0)
        return NULL;
    AUTO_FREE char *place = server_place_describe(&alive.items[0].server);
    return err_hint(err_new(ERR_CONFLICT, "it is still being written by the server on %s", place),
                    "stop that server first");
}

err *branch_refuse_if_written(archive *branch, const store_listing *objects)
{
    AUTO_JSON json_t *writer = NULL;
    AUTO_FREE char *here = process_host_name();
    TRY(read_writer(branch, &writer));
    const char *host = json_member_text(writer, "host"),
               *directory = json_member_text(writer, "data_directory");
    bool is_here = text_equal(host, here) && directory, is_watched = false;
    AUTO_FREE char *running = !is_here                         ? NULL
                              : runs_branch(branch, directory) ? str_copy(directory)
                                                               : find_moved_server(branch);
    if (running)
        return err_hint(err_new(ERR_CONFLICT, "it is still being written by the server in \"%s\"", running),
                        "stop that server first");
    TRY(refuse_if_alive(branch, &is_watched));
    if (is_here || is_watched)
        return NULL;
    instant last = 0;
    VEC_EACH (object, objects)
        last = MAX(last, object->modified);
    double quiet = (double)(clock_now() - last) / 1e6;
    if (quiet > QUIET_SECONDS)
        return NULL;
    return err_hint(err_new(ERR_CONFLICT,
                            "it may still be being written: its server on %s last did so %s ago",
                            host ? host : "another host", format_duration(quiet).text),
                    "stop that server, then wait %d minutes or add --force", QUIET_SECONDS / 60);
}
