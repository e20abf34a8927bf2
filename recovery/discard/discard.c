/*
 * Removes a server's files for good, so it acts only on proof.
 *
 * The directory must bear the mark that a restore or a clone gave it, and must still be what it was made as:
 * one that follows a primary or archives in a new way has been given a job. Every place that its links lead
 * to must be proved its own. All of that is settled before the server is stopped, and what a running server
 * could change is settled again afterwards.
 *
 * The order of removal lets an interrupted discard be repeated. The places outside go first, since only the
 * directory's links lead to them. Then go pg_control and the role, without which it is no server any more and
 * its mark is proof enough. The mark goes last.
 *
 * An unfinished directory loses pg_control before all of that. Its filler must end before any file is
 * removed, and that takes its guards away too.
 */
#include "recovery/discard/discard.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "backup/unpack/disposable_mark.h"
#include "backup/unpack/strangers.h"
#include "base/file.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "base/volumes.h"
#include "postgres/control.h"
#include "postgres/halt.h"
#include "postgres/ownership.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"
#include "postgres/service.h"
#include "recovery/discard/advice.h"
#include "recovery/instant/state.h"
#include "wal/objects/role.h"

#define ARCHIVER_PATIENCE_SECONDS 120
#define POLL_SECONDS 0.05
#define REMOVAL_TRIES 5

typedef struct {
    const discard_request *request;
    discard_result *result;
    const char *root;
    char *first_archiver; /* that its mark notes */
    bool archives;        /* to its branch */
} discarder;

static err *refuse_service(const discarder *d)
{
    AUTO_SERVICE service owner = {0};
    if (!service_of(d->root, &owner))
        return NULL;
    if (owner.cluster.version)
        return err_hint(
            err_new(ERR_CONFLICT, "it is the data directory of the cluster %s", owner.cluster.title),
            "if you are sure, `pg_dropcluster --stop %d %s` removes that cluster", owner.cluster.version,
            owner.cluster.name);
    return err_hint(err_new(ERR_CONFLICT, "it is the data directory of the service %s", owner.unit),
                    "remove that service first");
}

static err *read_mark(discarder *d)
{
    err *e = disposable_read(d->root, &d->first_archiver);
    if (err_is(e, ERR_NOT_FOUND))
        e = err_first(
            err_new(ERR_CONFLICT, "%s",
                    dir_has(d->root, ROLE_FILE) || dir_has(d->root, RESTORING_FILE)
                        ? "it is the cluster or its standby, or is not marked as a copy or a branch's server"
                        : "wal-c did not make it as a copy or a branch's server"),
            e);
    return err_is(e, ERR_CONFLICT) ? discard_advise_other_path(e) : e;
}

/* The command line outranks the files that `configured_archiver` reads. */
static err *refuse_own_options(const discarder *d)
{
    static const char *const options[] = {"archive_mode=",    "archive-mode=", "archive_command=",
                                          "archive-command=", "config_file=",  "config-file="};
    AUTO_FREE char *path = path_join(d->root, "postmaster.opts");
    AUTO_BUF buf command = {0};
    TRY(err_ignore(ERR_NOT_FOUND, file_read_all(path, &command)));
    for (size_t i = 0; i < COUNT_OF(options); i++)
        if (strstr(buf_text(&command), options[i]))
            return err_new(ERR_CONFLICT, "its server was started with \"%s\", so it may archive", options[i]);
    return NULL;
}

static err *check_role(discarder *d, const server_role *role)
{
    AUTO_FREE char *archiver = NULL;
    if (!role->is_copy && !role->branch)
        return err_new(ERR_CONFLICT, "it has become a cluster of its own");
    if (dir_has(d->root, "standby.signal"))
        return err_new(ERR_CONFLICT, "it is a standby");
    TRY(refuse_own_options(d));
    TRY(configured_archiver(d->root, &archiver));
    if (*archiver && (role->is_copy || !text_equal(archiver, d->first_archiver)))
        return err_new(ERR_CONFLICT, "it has since been set up to archive%s, as a cluster of its own would",
                       role->is_copy ? "" : " elsewhere");
    d->archives = *archiver != '\0';
    str_replace(&d->result->branch, role->is_copy ? NULL : str_copy(role->branch));
    return NULL;
}

static err *check_still_disposable(discarder *d)
{
    TRY(read_mark(d));
    if (!dir_has(d->root, CONTROL_PATH) && (dir_has(d->root, RESTORING_FILE) || !dir_has(d->root, ROLE_FILE)))
        return NULL;
    AUTO_ROLE server_role role = {0};
    err *e = role_read(d->root, &role);
    if (!e)
        e = check_role(d, &role);
    return err_is(e, ERR_CONFLICT) ? discard_advise_other_path(e) : e;
}

static bool is_empty(const char *directory)
{
    AUTO_STRINGS strings names = {0};
    return err_succeeded(dir_list(directory, &names)) &&
           names.count == (size_t)strings_contain(&names, "lost+found");
}

static err *prove_places(discarder *d)
{
    AUTO_STRINGS strings places = {0};
    strings_free(&d->result->places);
    TRY(ownership_prove_contents(d->root));
    TRY(strangers_refuse(d->root));
    TRY(d->request->give_up_wal ? NULL : discard_refuse_kept_wal(d->root));
    ownership_list_places(d->root, &places);
    VEC_EACH (place, &places) {
        AUTO_FREE char *resolved = path_resolve(*place);
        AUTO_FREE char *link = path_is_link(*place) ? str_copy(*place) : path_parent(*place);
        err *e = ownership_prove(d->root, *place);
        if (!e && !path_is_within(resolved, d->root))
            strings_add(&d->result->places, str_copy(resolved));
        /* An empty one can stay, and may be all that an interrupted discard has left of it and its proof. */
        TRY(err_hint(err_wrap(is_empty(*place) ? err_ignore(ERR_CONFLICT, e) : e,
                              "\"%s\" may be another server's", resolved),
                     "if this server made it, start the server and discard it again; if not, remove the "
                     "link \"%s\", and that place is left alone",
                     link));
    }
    return NULL;
}

/* The small files that only announce a backup or wake the archiver are no loss. */
static size_t count_unarchived(const discarder *d)
{
    AUTO_FREE char *path = path_join(d->root, "pg_wal/archive_status");
    AUTO_STRINGS strings names = {0};
    size_t count = 0;
    err_free(dir_list(path, &names));
    VEC_EACH (name, &names)
        count += text_ends_with(*name, ".ready") && !text_ends_with(*name, ".backup.ready");
    return count;
}

/* A clean shutdown finishes the open segment, and waits until the archiver has stored it or given up. */
static err *shut_down_and_archive(const discarder *d, pid_t pid)
{
    if (kill(pid, SIGINT) != 0 && errno != ESRCH)
        return err_errno("stop the server, which is process %d", (int)pid);
    log_info("stopping the server, which archives the branch's last WAL");
    size_t before = count_unarchived(d);
    for (double moved_at = clock_elapsed(); postmaster_pid_here(d->root) == pid;) {
        size_t left = count_unarchived(d);
        moved_at = left == before && left > 0 ? moved_at : clock_elapsed();
        before = left;
        if (clock_elapsed() - moved_at > ARCHIVER_PATIENCE_SECONDS)
            break;
        TRY(cancel_sleep(POLL_SECONDS));
    }
    return NULL;
}

/* A server that is still recovering has written no WAL of its own. */
static err *require_archived(const discarder *d)
{
    control cluster;
    if (dir_has(d->root, "recovery.signal") || !dir_has(d->root, CONTROL_PATH))
        return NULL;
    TRY(control_read(d->root, &cluster, NULL));
    if (cluster.state == CLUSTER_SHUT_DOWN && count_unarchived(d) == 0)
        return NULL;
    AUTO_FREE char *start = server_command(d->root, "start");
    return err_hint(
        err_new(ERR_CONFLICT, "the last WAL of branch %s is not archived, since %s", d->result->branch,
                cluster.state == CLUSTER_SHUT_DOWN ? "archiving fails" : "its server did not shut down"),
        "once the archive can be reached, start the server (%s) and discard it again; or "
        "--give-up-wal goes ahead without those commits",
        start);
}

static err *remove_contents(const char *directory, const char *kept)
{
    AUTO_STRINGS strings names = {0};
    TRY(dir_list(directory, &names));
    VEC_EACH (name, &names) {
        AUTO_FREE char *path = path_join(directory, *name);
        AUTO_STRINGS strings mounts = {0};
        struct stat status;
        TRY(cancel_check());
        if (text_equal(*name, kept) || text_equal(*name, "lost+found") || lstat(path, &status) != 0)
            continue;
        volumes_below(directory, &mounts);
        bool holds_mount = false;
        VEC_EACH (mount, &mounts)
            holds_mount |= text_starts_with(*mount, *name) && strchr("/", (*mount)[strlen(*name)]);
        TRY(strings_contain(&mounts, *name) ? ownership_remove_place(path)
            : holds_mount                   ? remove_contents(path, NULL)
                                            : path_remove_all(path));
    }
    return NULL;
}

static err *remove_everything(const discarder *d)
{
    AUTO_FREE char *links = path_join(d->root, "pg_tblspc");
    AUTO_FREE char *mark = path_join(d->root, DISPOSABLE_FILE);
    AUTO_FREE char *control_path = path_join(d->root, CONTROL_PATH);
    AUTO_FREE char *role = path_join(d->root, ROLE_FILE);
    err *e = NULL;
    TRY(fill_abandon(d->root));
    VEC_EACH (place, &d->result->places) {
        AUTO_FREE char *location = path_parent(*place);
        TRY(cancel_check());
        TRY(ownership_remove_place(*place));
        if (text_starts_with(path_base(*place), "PG_"))
            rmdir(location);
    }
    /* While pg_control is there, it tells which of a location's folders was this server's. */
    TRY(file_exists(links) ? remove_contents(links, NULL) : NULL);
    TRY(path_remove_all(control_path));
    TRY(path_remove_all(role));
    /* The server's watcher writes a last file into pg_wal as it leaves. */
    for (int tries = 1; (e = remove_contents(d->root, DISPOSABLE_FILE)); tries++) {
        if (tries == REMOVAL_TRIES || !err_is(e, ERR_SYSTEM))
            return e;
        err_free(e);
    }
    TRY(path_remove_all(mark));
    if (rmdir(d->root) != 0)
        log_and_free(LOG_INFO, err_errno("leaving the emptied directory \"%s\"", d->root));
    return NULL;
}

static err *stop(discarder *d)
{
    pid_t pid = postmaster_pid_here(d->root);
    bool saves_wal = d->archives && !d->request->give_up_wal;
    TRY(pid && saves_wal ? shut_down_and_archive(d, pid) : NULL);
    TRY(server_halt(d->root));
    return saves_wal ? require_archived(d) : NULL;
}

static err *run_discard(discarder *d)
{
    AUTO_CLOSE int lock = -1;
    TRY(file_open(d->root, O_RDONLY | O_DIRECTORY, &lock));
    if (flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return err_hint(err_new(ERR_CONFLICT, "a restore, a clone or another discard is at work in it"),
                        "wait for that command, or interrupt it");
    TRY(read_mark(d));
    TRY(refuse_service(d));
    TRY(check_still_disposable(d));
    d->result->was_running = postmaster_pid_here(d->root) != 0;
    TRY(d->result->was_running ? NULL : server_require_stopped(d->root));
    ownership_note_running(d->root);
    TRY(prove_places(d));
    if (d->request->dry_run)
        return d->archives && !d->request->give_up_wal && !d->result->was_running ? require_archived(d)
                                                                                  : NULL;
    TRY(stop(d));
    TRY(check_still_disposable(d));
    TRY(prove_places(d));
    return err_hint(remove_everything(d), "the same command again goes on");
}

err *discard(const discard_request *request, discard_result *out)
{
    *out = (discard_result){.directory = path_resolve(request->directory)};
    discarder d = {request, out, out->directory};
    err *e = run_discard(&d);
    free(d.first_archiver);
    return err_wrap(e, "discard \"%s\"", request->directory);
}

void discard_result_free(discard_result *result)
{
    free(result->directory);
    free(result->branch);
    strings_free(&result->places);
}
