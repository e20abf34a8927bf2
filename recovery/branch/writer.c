#include "recovery/branch/writer.h"

#include <errno.h>
#include <unistd.h>

#include "archive/presence.h"
#include "archive/record.h"
#include "base/file.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/postmaster.h"
#include "postgres/server_processes.h"
#include "recovery/host/server_config.h"
#include "wal/objects/role.h"

#define DEFAULT_PORT 5432
/* Many times the archive_timeout that a restore sets. */
#define QUIET_SECONDS 900

/* 0 if the configuration cannot be read. */
static unsigned configured_port(const char *data_directory)
{
    AUTO_SERVER_CONFIG server_config config = {0};
    if (!err_succeeded(server_config_open(data_directory, &config)))
        return 0;
    AUTO_FREE char *port = server_config_current(&config, "port");
    return *port ? (unsigned)strtoul(port, NULL, 0) : DEFAULT_PORT;
}

err *branch_note_writer(archive *a, const char *data_directory)
{
    if (!archive_branch_name(a))
        return NULL;
    AUTO_JSON json_t *writer = json_object();
    server_place here = server_place_here(data_directory);
    server_place_put(&here, writer);
    server_place_free(&here);
    json_object_set_new(writer, "port", json_u64(configured_port(data_directory)));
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

bool branch_owns_directory(const archive *main, const branch_record *branch, const char *data_directory)
{
    AUTO_ROLE server_role role = {0};
    return err_succeeded(role_read(data_directory, &role)) && !role.is_copy &&
           text_equal(role.branch, branch->name) && text_equal(role.archive, archive_location(main)) &&
           (!role.branch_created || role.branch_created == branch->created);
}

/* Only the directory's owner can look into it, so for other users its watcher's word has to do. */
static bool judge_by_directory(const archive *main, const branch_record *branch, branch_writer *out)
{
    const char *directory = out->place.data_directory;
    if (!out->is_here || (access(directory, R_OK | X_OK) != 0 && errno != ENOENT))
        return false;
    out->is_own = branch_owns_directory(main, branch, directory);
    out->state = !out->is_own ? WRITER_GONE : server_is_running(directory) ? WRITER_RUNNING : WRITER_STOPPED;
    if (out->is_own)
        out->port = out->state == WRITER_RUNNING
                        ? (unsigned)strtoul(postmaster_of(directory).port.text, NULL, 10)
                        : configured_port(directory);
    return true;
}

static err *judge_by_watcher(archive *branch, branch_writer *out)
{
    AUTO_TERM_BOOK term_book book = {0};
    AUTO_PRESENCES presences running = {0};
    TRY(term_book_load(branch, &book));
    TRY(presences_find_running(branch, &book, 0, &running));
    bool is_unwatched = book.terms.count > 0 && !VEC_LAST(&book.terms)->is_watched;
    out->state = running.count > 0 ? WRITER_RUNNING : is_unwatched ? WRITER_UNKNOWN : WRITER_STOPPED;
    return NULL;
}

err *branch_writer_find(archive *main, const branch_record *record, branch_writer *out)
{
    AUTO_JSON json_t *writer = NULL;
    archive *branch = archive_open_branch(main, record->name);
    server_place here = server_place_here(NULL);
    uint64_t port = 0;
    err *e = read_writer(branch, &writer);
    json_member_u64(writer, "port", &port);
    *out =
        (branch_writer){server_place_get(writer), port <= UINT16_MAX ? (unsigned)port : 0, WRITER_UNFINISHED};
    out->is_here = text_equal(out->place.host, here.host) && out->place.data_directory;
    if (!e && writer && !judge_by_directory(main, record, out))
        e = judge_by_watcher(branch, out);
    if (writer && out->state != WRITER_GONE && record->has_script && !record->opens_at)
        out->state = WRITER_CLOSED;
    server_place_free(&here);
    archive_close(branch);
    return e;
}

const char *writer_state_name(writer_state state)
{
    static const char *const names[] = {"unfinished", "closed", "running", "stopped", "gone", "unknown"};
    return names[state];
}

void branch_writer_free(branch_writer *writer)
{
    server_place_free(&writer->place);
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
