#include "upkeep/setup/vacancy.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "base/process.h"
#include "base/task.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/ownership.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"
#include "postgres/service.h"
#include "postgres/session.h"

/* Everything that initdb makes has a lower number. */
#define FIRST_USER_OID 16384
#define LARGE_OBJECTS_FILE "2613"
#define INITDB_FOLDER "wal-c.initdb"
#define UNDO_SECONDS 120

static bool is_empty(const char *directory)
{
    AUTO_STRINGS strings names = {0};
    return err_succeeded(err_ignore(ERR_NOT_FOUND, dir_list(directory, &names))) && names.count == 0;
}

err *vacancy_plan_creation(const debian_cluster *c, const char *data_directory, char **chosen)
{
    AUTO_FREE char *programs = debian_programs(c);
    AUTO_FREE char *initdb = path_join(programs, "initdb");
    AUTO_CLUSTER debian_cluster other = {0};
    *chosen = data_directory ? str_copy(data_directory) : debian_usual_data_directory(c);
    if (!file_exists(initdb))
        return err_hint(err_new(ERR_INVALID,
                                "there is no cluster %s, and no Debian package of PostgreSQL %d to "
                                "create it with",
                                c->title, c->version),
                        "apt install postgresql-%d", c->version);
    if (strchr(c->name, '-') && service_manager_is_running())
        return err_hint(err_new(ERR_INVALID, "systemd cannot start a cluster with a hyphen in its name"),
                        "write an underscore instead");
    if (debian_cluster_of(*chosen, &other))
        return err_new(ERR_CONFLICT, "\"%s\" is the data directory of cluster %s", *chosen, other.title);
    TRY(err_hint(ownership_check_outside_others(*chosen, *chosen), "name a directory outside it"));
    /* pg_createcluster would take such files over, and delete them if it then failed. */
    bool unused = false;
    TRY(directory_is_unused(*chosen, &unused));
    if (!unused)
        return err_hint(
            err_new(ERR_CONFLICT, "there is no cluster %s, and \"%s\" is not empty", c->title, *chosen),
            "move that directory away, or name a new one before --cluster");
    return NULL;
}

err *vacancy_create(debian_cluster *c, const char *data_directory, vacancy *v)
{
    AUTO_FREE char *chosen = NULL;
    TRY(vacancy_plan_creation(c, data_directory, &chosen));
    log_info("creating cluster %s in \"%s\"", c->title, chosen);
    if (is_empty(chosen)) {
        TRY(debian_cluster_create(c, data_directory));
        v->created = text_equal(c->data_directory, chosen);
        return NULL;
    }
    /* initdb refuses a fresh volume, with its lost+found, so it works in a folder there. */
    AUTO_FREE char *inside = path_join(chosen, INITDB_FOLDER);
    uid_t owner = 0;
    TRY(geteuid() == 0 ? debian_owner(c, &owner) : NULL);
    if (owner && lchown(chosen, owner, (gid_t)-1) != 0)
        return err_errno("give \"%s\" to the cluster's user", chosen);
    TRY(debian_cluster_create(c, inside));
    v->created = v->is_in_folder = true;
    return NULL;
}

/* A folder that cannot be read proves nothing, and so counts as holding something. */
static bool holds_users_files(const char *folder, bool descend)
{
    AUTO_STRINGS strings names = {0};
    bool holds = !err_succeeded(dir_list(folder, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(folder, *name);
        struct stat status;
        holds |= strtoul(*name, NULL, 10) >= FIRST_USER_OID || (descend && holds_users_files(path, false)) ||
                 (text_equal(*name, LARGE_OBJECTS_FILE) && stat(path, &status) == 0 && status.st_size > 0);
    }
    return holds;
}

/* What its files show that somebody has done with it; NULL if nothing. */
static const char *use_in_files(const debian_cluster *c)
{
    AUTO_FREE char *databases = path_join(c->data_directory, "base");
    AUTO_FREE char *tablespaces = path_join(c->data_directory, "pg_tblspc");
    AUTO_FREE char *slots = path_join(c->data_directory, "pg_replslot");
    AUTO_FREE char *wal = path_join(c->data_directory, "pg_wal");
    AUTO_FREE char *standby = path_join(c->data_directory, "standby.signal");
    AUTO_FREE char *recovery = path_join(c->data_directory, "recovery.signal");
    AUTO_FREE char *archiving = debian_setting(c, "archive_mode");
    if (holds_users_files(databases, true) || !is_empty(tablespaces))
        return "it holds data";
    if (!is_empty(slots) || file_exists(standby) || file_exists(recovery))
        return "it takes part in replication";
    if (archiving && !text_equal(archiving, "off"))
        return "it archives its WAL";
    return path_is_link(wal) ? "it keeps its WAL elsewhere" : NULL;
}

static err *use_in_server(const debian_cluster *c, const char **use)
{
    postmaster running = postmaster_of(c->data_directory);
    AUTO_FREE char *user = process_user_name(geteuid());
    session *server = NULL;
    bool has_objects = false, has_clients = false;
    TRY(session_open(&(connection_config){"postgres", running.host, running.port.text, user}, &server));
    err *e = session_is_true(
        server,
        "SELECT max(oid::bigint) >= 16384 FROM (SELECT oid FROM pg_roles UNION ALL SELECT oid FROM "
        "pg_class UNION ALL SELECT oid FROM pg_proc UNION ALL SELECT oid FROM pg_namespace UNION ALL "
        "SELECT oid FROM pg_largeobject_metadata) objects",
        &has_objects);
    if (!e)
        e = session_is_true(
            server,
            "SELECT true FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> "
            "pg_backend_pid()",
            &has_clients);
    session_close(server);
    *use = has_objects ? "it holds data" : has_clients ? "clients are connected to it" : NULL;
    return e;
}

static err *advise(const debian_cluster *c, err *e)
{
    AUTO_FREE char *stop = server_command(c->data_directory, "stop");
    AUTO_FREE char *settings = path_join(c->config_directory, RESTORED_SETTINGS_FILE);
    AUTO_FREE char *word = text_shell_word(settings);
    AUTO_FREE char *config = file_exists(settings) ? str_format(" --config %s", word) : str_copy("");
    return err_hint(
        e,
        "name a new cluster, such as --cluster %d/restored%s; or, if this is an earlier state of the same "
        "one, stop it (%s) and add --delta; or delete it and all its data with `sudo pg_dropcluster "
        "--stop %d %s`",
        c->version, config, stop, c->version, c->name);
}

err *vacancy_find_stock(const debian_cluster *c, bool *is_there)
{
    /* Without this file it is empty, an unfinished restore, or something for the restore to refuse. */
    *is_there = dir_has(c->data_directory, CONTROL_PATH);
    if (!*is_there)
        return NULL;
    const char *use = use_in_files(c);
    if (!use && server_is_running(c->data_directory))
        TRY(advise(c, err_wrap(use_in_server(c, &use), "see whether cluster %s is in use", c->title)));
    return use ? advise(c, err_new(ERR_CONFLICT, "cluster %s exists, and %s", c->title, use)) : NULL;
}

static err *remove_contents(const char *directory)
{
    AUTO_STRINGS strings names = {0};
    TRY(dir_list(directory, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        TRY(path_remove_all(path));
    }
    return NULL;
}

static err *clear_created(debian_cluster *c, vacancy *v)
{
    AUTO_FREE char *wal = path_join(c->data_directory, "pg_wal");
    TRY(server_require_stopped(c->data_directory));
    v->wal_directory = path_is_link(wal) ? realpath(wal, NULL) : NULL;
    TRY(v->wal_directory ? remove_contents(v->wal_directory) : NULL);
    if (!v->is_in_folder)
        return remove_contents(c->data_directory);
    AUTO_FREE char *volume = path_parent(c->data_directory);
    TRY(path_remove_all(c->data_directory));
    if (chmod(volume, S_IRWXU) != 0)
        return err_errno("set the mode of \"%s\"", volume);
    return debian_cluster_move(c, volume);
}

static err *control_server(const debian_cluster *c, bool start)
{
    AUTO_FREE char *programs = debian_programs(c);
    AUTO_FREE char *log_path = debian_log_path(c);
    managed_server server = {programs, c->data_directory, log_path, &(strings){0}};
    return start ? server_start(&server, NULL) : server_stop(&server);
}

static err *move_stock_aside(const debian_cluster *c, vacancy *v)
{
    AUTO_FREE char *aside =
        str_format("%s.stock-%s", c->data_directory, format_instant_as(clock_now(), "%Y%m%dT%H%M%SZ").text);
    v->stock_was_running = server_is_running(c->data_directory);
    TRY(v->stock_was_running ? control_server(c, false) : NULL);
    TRY(server_require_stopped(c->data_directory));
    /* A client may have come between the first look and the stop. */
    TRY(vacancy_find_stock(c, &(bool){false}));
    /* Moving a link would put the data on another disk than was meant. */
    if (path_is_link(c->data_directory) || rename(c->data_directory, aside) != 0)
        return err_hint(
            err_new(ERR_CONFLICT, "the empty cluster in \"%s\" cannot be moved aside", c->data_directory),
            "stop it, delete what that directory holds, and run this again");
    v->stock_directory = str_copy(aside);
    return dir_create_all(c->data_directory);
}

err *vacancy_make(debian_cluster *c, vacancy *v)
{
    if (v->created)
        return clear_created(c, v);
    bool is_there = false;
    TRY(vacancy_find_stock(c, &is_there));
    return is_there ? move_stock_aside(c, v) : NULL;
}

typedef struct {
    const debian_cluster *cluster;
    vacancy *vacancy;
} undoing;

static err *undo(void *argument)
{
    const debian_cluster *c = ((undoing *)argument)->cluster;
    vacancy *v = ((undoing *)argument)->vacancy;
    if (v->created)
        return is_empty(c->data_directory) ? debian_cluster_drop(c) : NULL;
    /* This fails unless the directory is empty. */
    if (v->stock_directory && rename(v->stock_directory, c->data_directory) != 0)
        return NULL;
    str_replace(&v->stock_directory, NULL);
    return v->stock_was_running && !server_is_running(c->data_directory) ? control_server(c, true) : NULL;
}

void vacancy_end(const debian_cluster *c, vacancy *v, bool succeeded)
{
    if (!succeeded && (v->created || v->stock_directory || v->stock_was_running))
        log_and_free(LOG_WARNING, err_wrap(run_shielded(UNDO_SECONDS, undo, &(undoing){c, v}),
                                           "put cluster %s back as it was", c->title));
    if (v->stock_directory)
        log_info("the empty cluster that was %s is now in \"%s\", which you may delete", c->title,
                 v->stock_directory);
    free(v->stock_directory);
    free(v->wal_directory);
    *v = (vacancy){0};
}
