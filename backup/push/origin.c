#include "backup/push/origin.h"

#include "archive/wal_objects.h"
#include "backup/push/saved_config.h"
#include "backup/source/fill_traces.h"
#include "backup/source/local.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "postgres/local_server.h"
#include "postgres/server_files.h"
#include "wal/objects/role.h"

static err *read_state(origin *o)
{
    AUTO_FREE char *mode = NULL;
    TRY(session_required_setting(o->server, "archive_mode", &mode));
    o->archives = !text_equal(mode, "off");
    o->version = session_version(o->server);
    return session_in_recovery(o->server, &o->is_standby);
}

static err *connect_locally(const origin_request *request, origin *o)
{
    const char *directory = origin_request_directory(request);
    TRY(err_hint(control_read(directory, &o->cluster, NULL),
                 "name the server's data directory, and run as a user who can read it"));
    AUTO_FREE char *root = realpath(directory, NULL);
    if (!root)
        return err_errno("resolve \"%s\"", directory);
    TRY(local_server_connect(root, &o->cluster, &request->connection, &o->server));
    o->files = (source){.driver = &local_driver, .root = str_copy(root), .withheld = request->settings_path};
    return NULL;
}

static err *check_announced_role(archive *a, const origin *o)
{
    AUTO_FREE char *role = NULL;
    TRY(session_value(o->server, "SELECT current_setting($1, true)", ROLE_SETTING, &role));
    return role_check_setting(a, role);
}

static err *prepare_local(archive *a, origin *o)
{
    const char *location = archive_location(a);
    if (archive_lies_in(a, o->files.root))
        return err_new(ERR_INVALID, "the archive \"%s\" lies inside the data directory", location);
    TRY(role_check_writer(a, o->files.root));
    TRY(fill_refuse_local(o->files.root));
    if (archive_branch_name(a))
        TRY(check_announced_role(a, o));
    o->host = process_host_name();
    TRY(read_state(o));
    return saved_config_add(o->server, &o->files);
}

static err *prepare_sql(archive *a, origin *o)
{
    o->kind = ORIGIN_SQL;
    TRY(check_announced_role(a, o));
    TRY(read_state(o));
    TRY(server_files_read_control(o->server, &o->cluster, NULL));
    TRY(connection_pool_new(o->server, archive_engine(a)->size.download_connections, false, &o->connections));
    TRY(remote_source_init(&o->files, o->server, o->connections));
    return saved_config_add_remote(o->server, &o->files);
}

static err *prepare_stream(archive *a, origin *o)
{
    replication *walsender = o->access.walsender;
    AUTO_FREE char *role = NULL;
    AUTO_FREE char *value = NULL;
    server_identity identity;
    o->kind = ORIGIN_STREAM;
    remote_access_advise(&o->access);
    TRY(err_ignore(ERR_NOT_FOUND, replication_show(walsender, ROLE_SETTING, &role)));
    TRY(role_check_setting(a, role));
    TRY(replication_identify(walsender, &identity));
    o->cluster = (control){.system_id = identity.system_id, .segment_size = identity.segment_size};
    o->version = session_version(replication_session(walsender));
    TRY(replication_show(walsender, "archive_mode", &value));
    o->archives = !text_equal(value, "off");
    /* A guess, until pg_control comes. */
    TRY(replication_show(walsender, "transaction_read_only", &value));
    o->is_standby = text_equal(value, "on");
    return NULL;
}

static err *open_remotely(archive *a, const connection_config *connection, origin *o)
{
    TRY(remote_access_open(connection, false, &o->access));
    o->server = o->access.sql;
    o->host = remote_is_on_this_host(o->access.first) ? process_host_name()
                                                      : str_copy(PQhost(session_connection(o->access.first)));
    return o->access.obstacle ? prepare_stream(a, o) : prepare_sql(a, o);
}

/*
 * If the likely directory fails, we go on through connections only if the settings name a server. Otherwise
 * libpq's default could lead to another server than the directory's.
 */
err *origin_open(archive *a, const origin_request *request, origin *out)
{
    *out = (origin){0};
    if (origin_request_directory(request)) {
        err *e = connect_locally(request, out);
        if (!e)
            return prepare_local(a, out);
        if (request->data_directory || !local_server_is_named(&request->connection) ||
            err_is(e, ERR_CANCELLED) || err_is(e, ERR_TRANSIENT))
            return e;
        log_info("reading the server through its connections, and not \"%s\": %s", request->likely_directory,
                 err_message(e));
        err_free(e);
    }
    return open_remotely(a, &request->connection, out);
}

/* Commits are stamped by the server's clock, so ours serves only where that cannot be read. */
static err *read_clock(const origin *o, instant *now)
{
    *now = clock_now();
    return o->server ? backup_mode_clock(o->server, now) : NULL;
}

err *origin_start(origin *o, bool fast_checkpoint)
{
    if (o->kind != ORIGIN_STREAM)
        return backup_mode_start(o->server, o->kind == ORIGIN_LOCAL ? o->files.root : NULL, fast_checkpoint,
                                 &o->mode);
    backup_mode_free(&o->mode);
    TRY(read_clock(o, &o->mode.start_time));
    return stream_source_start(o->access.walsender, fast_checkpoint, &o->mode, &o->stream);
}

/* Only disconnecting ends a stream early. */
static err *abandon_stream(origin *o, lsn *replayed)
{
    replication *fresh = NULL;
    server_identity identity;
    stream_source_free(&o->stream);
    TRY(replication_open_beside(replication_session(o->access.walsender), &fresh));
    replication_close(o->access.walsender);
    o->access.walsender = fresh;
    o->access.first = NULL;
    TRY(replication_identify(fresh, &identity));
    *replayed = o->is_standby ? identity.flushed : LSN_NEVER;
    return NULL;
}

err *origin_abandon(origin *o, lsn *replayed)
{
    if (o->kind == ORIGIN_STREAM)
        return abandon_stream(o, replayed);
    AUTO_FREE char *position = NULL;
    *replayed = LSN_NEVER;
    TRY(backup_mode_stop(o->server, &o->mode));
    TRY(session_value(o->server, "SELECT pg_last_wal_replay_lsn()", NULL, &position));
    return o->is_standby && position ? parse_lsn(position, replayed) : NULL;
}

char *origin_tablespace_folder(const origin *o)
{
    return o->kind == ORIGIN_STREAM ? str_copy(o->stream.tablespace_folder)
                                    : str_format("PG_%d_%u", o->version / 10000, o->cluster.catalog_version);
}

err *origin_scan(origin *o)
{
    if (o->kind == ORIGIN_STREAM) {
        o->files.tablespaces = o->stream.tablespaces;
        o->stream.tablespaces = (index_items){0};
        return NULL;
    }
    AUTO_FREE char *folder = origin_tablespace_folder(o);
    TRY((o->kind == ORIGIN_LOCAL ? local_scan : remote_scan)(&o->files, folder));
    VEC_EACH (entry, &o->files.entries)
        TRY(source_check_size(entry));
    return NULL;
}

err *origin_check(origin *o)
{
    return o->kind == ORIGIN_STREAM ? NULL : backup_mode_check(o->server, &o->mode);
}

static err *end_stream(origin *o, buf *control_bytes)
{
    bool has_configuration = false;
    VEC_EACH (entry, &o->files.entries)
        has_configuration |= text_equal(entry->path, "postgresql.conf");
    if (!has_configuration)
        log_warning("the backup lacks postgresql.conf, which the server keeps outside its data directory");
    buf_append(control_bytes, o->stream.control.data, o->stream.control.length);
    o->is_standby = o->mode.on_standby;
    /* The session has been idle all this time, and may have been closed. */
    log_and_free(LOG_WARNING, err_wrap(read_clock(o, &o->mode.finish_time), "read the server's clock"));
    return control_parse(control_bytes, &o->cluster);
}

/*
 * A standby's pg_control says when its backup is consistent, so it is read after the data and before the
 * stop.
 */
err *origin_stop(origin *o, buf *control_bytes)
{
    if (o->kind == ORIGIN_STREAM)
        return end_stream(o, control_bytes);
    TRY(backup_mode_read_control(o->server, &o->mode, &o->cluster, control_bytes));
    return backup_mode_stop(o->server, &o->mode);
}

err *origin_history(origin *o, timeline_id id, buf *text)
{
    if (id == 1)
        return NULL;
    if (o->kind == ORIGIN_STREAM)
        return err_ignore(ERR_NOT_FOUND, replication_history(o->access.walsender, id, text));
    AUTO_FREE char *path =
        str_format("%s/pg_wal/%s", o->kind == ORIGIN_LOCAL ? o->files.root : ".", history_name(id).text);
    return err_ignore(ERR_NOT_FOUND, o->kind == ORIGIN_LOCAL ? file_read_all(path, text)
                                                             : server_files_read_all(o->server, path, text));
}

err *origin_archive_history(origin *o, archive *a, timeline_id id)
{
    AUTO_BUF buf text = {0};
    TRY(origin_history(o, id, &text));
    return text.length > 0 && !archive_inherits(a, id) ? wal_object_store_history(a, id, &text) : NULL;
}

void origin_free(origin *o)
{
    stream_source_free(&o->stream);
    source_free(&o->files);
    connection_pool_free(o->connections);
    if (o->server != o->access.sql)
        session_close(o->server);
    remote_access_free(&o->access);
    backup_mode_free(&o->mode);
    free(o->host);
}
