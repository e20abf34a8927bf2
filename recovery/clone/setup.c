#include "recovery/clone/setup.h"

#include "backup/source/remote.h"
#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"
#include "recovery/clone/preview.h"
#include "recovery/clone/upstream.h"
#include "recovery/configure/cluster_files.h"
#include "recovery/plan/membership.h"
#include "recovery/start/start.h"
#include "wal/objects/role.h"

/* The settings may name another cluster's archive merely because they are this host's. */
static err *choose_archive(clone_setup *s, replication *walsender, const server_identity *server)
{
    archive *a = s->request->archive;
    clone_result *result = s->result;
    AUTO_FREE char *mode = NULL;
    TRY(replication_show(walsender, "archive_mode", &mode));
    bool source_archives = !text_equal(mode, "off");
    err *e = a ? membership_check(a, walsender, server) : NULL;
    if (err_is(e, ERR_CANCELLED))
        return e;
    if (e && !s->request->for_patroni)
        log_warning("the clone will not use the archive %s: %s", archive_location(a), err_message(e));
    result->reads_archive = a && !e;
    result->will_archive = result->reads_archive && source_archives;
    if (source_archives && !result->will_archive && !s->request->for_patroni)
        strings_add(&result->missing,
                    str_copy("archiving, which its source has on; run `wal-c init` here before a failover"));
    err_free(e);
    if (!a || result->reads_archive || !s->request->for_patroni)
        return NULL;
    /* Patroni turns archiving on whatever we decide, so a copy's standby needs the copy's guard. */
    e = membership_check_role(a, walsender);
    s->follows_copy = err_is(e, ERR_INVALID);
    return err_ignore(ERR_INVALID, e);
}

/* A role that may read no files cannot see where the source has its socket. */
static err *check_port(const clone_setup *s, replication *walsender)
{
    const char *sources = PQport(session_connection(replication_session(walsender)));
    if (!s->request->start || !s->beside_source || !text_equal(label_of("%u", s->fit.port).text, sources))
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "the clone cannot start on port %s, which its source has on this host", sources),
        "name another with --listen-port");
}

/* The one that a standby uses, or that a copy must keep away from; NULL if there is none. */
static const archive *related_archive(const clone_setup *s)
{
    return s->request->promote || s->follows_copy || s->result->reads_archive ? s->request->archive : NULL;
}

static void describe_recovery(clone_setup *s)
{
    static const backup_info not_taken_yet;
    const clone_request *request = s->request;
    s->recovery = (restore_request){.standby = !request->promote,
                                    .primary = s->conninfo,
                                    .slot = request->slot,
                                    .for_patroni = request->for_patroni,
                                    .saved_settings = request->saved_settings,
                                    .hidden_variables = request->hidden_variables};
    s->plan = (recovery_plan){.backup = &not_taken_yet, .is_copy = request->promote || s->follows_copy};
    s->setup = (recovery_setup){.archive = related_archive(s),
                                .request = &s->recovery,
                                .plan = &s->plan,
                                .data_directory = s->directory,
                                .hooks = s->result->will_archive    ? HOOKS_BOTH
                                         : s->result->reads_archive ? HOOKS_FETCH_ONLY
                                                                    : HOOKS_NONE,
                                .fit = &s->fit};
}

static err *prepare_host(clone_setup *s, int major_version)
{
    const clone_request *request = s->request;
    if (request->start)
        TRY(server_find_programs(major_version, request->programs, &s->programs));
    TRY(request->for_patroni ? NULL : cluster_files_check(s->directory, major_version));
    return host_fit_begin(&(host_request){.changes = &request->changes,
                                          .major_version = major_version,
                                          .programs = s->programs ? s->programs : request->programs,
                                          .is_standby = !request->promote,
                                          .starts_here = request->start || request->for_patroni},
                          s->directory, &s->fit);
}

err *clone_setup_prepare(const clone_request *request, replication *walsender, const session *first,
                         clone_result *result, clone_setup *out)
{
    server_identity server;
    *out = (clone_setup){.request = request,
                         .result = result,
                         .directory = path_absolute(request->destination.directory),
                         .conninfo = upstream_conninfo(first),
                         .beside_source = remote_is_on_this_host(first)};
    TRY(replication_identify(walsender, &server));
    out->segment_size = server.segment_size;
    TRY(prepare_host(out, session_version(first) / 10000));
    TRY(request->promote ? NULL : choose_archive(out, walsender, &server));
    describe_recovery(out);
    return NULL;
}

err *clone_setup_check(clone_setup *s, const remote_access *access, const source *saved)
{
    str_replace(&s->old_directory, saved ? str_copy(saved->root) : NULL);
    s->fit.request.old_directory = s->old_directory;
    s->fit.sees_part = !saved;
    TRY(saved ? preview_over_sql(&s->setup, access->sql, saved)
              : preview_over_replication(&s->setup, access->walsender));
    TRY(host_findings_refuse_plan(&s->fit.findings, s->request->start));
    if (saved)
        host_findings_log(&s->fit.findings);
    else
        TRY(check_port(s, access->walsender));
    return corrections_secure(&s->fit.wanted, s->directory);
}

/* Without an archive the role only guides the tablespaces. */
static err *write_role(const clone_setup *s, const destination *d, const char *tablespace_folder)
{
    const archive *a = related_archive(s);
    return role_write(d->root, &(server_role){.archive = (char *)(a ? archive_location(archive_main(a)) : ""),
                                              .branch = a ? (char *)archive_branch_name(a) : NULL,
                                              .branch_created = a ? archive_branch(a)->created : 0,
                                              .is_copy = s->request->promote || s->follows_copy,
                                              .beside_source = s->beside_source,
                                              .replay_from = s->plan.backup->start,
                                              .replay_until = LSN_NEVER,
                                              .tablespace_folder = (char *)tablespace_folder,
                                              .mapped_from = d->mapped_from,
                                              .mapped_to = d->mapped_to});
}

err *clone_setup_write(clone_setup *s, const destination *d, const backup_info *backup,
                       const char *tablespace_folder)
{
    control copied;
    TRY(destination_control(d, &copied));
    s->plan.backup = backup;
    s->plan.end = backup->finish;
    s->setup.limits = copied.limits;
    s->setup.moves_tablespaces = d->mapped_from.count > 0 || s->beside_source || d->is_fenced;
    TRY(write_role(s, d, tablespace_folder));
    TRY(recovery_config_write(&s->setup, &s->result->missing));
    if (s->fit.port)
        s->result->port = label_of("%u", s->fit.port);
    /* Before a start, the directory is completed first, so that a correction costs no second copy. */
    return s->request->start ? NULL : host_findings_refusal(&s->fit.findings);
}

err *clone_setup_start(clone_setup *s)
{
    AUTO_HISTORY history promoted = {0};
    start_job job = {.setup = &s->setup,
                     .segment_size = s->segment_size,
                     .programs = s->programs,
                     .skipped = &(skipped_databases){0}};
    TRY(recovery_config_late_refusal(&s->setup));
    TRY(err_wrap(start_and_recover(&job, &promoted), "the files are complete, but starting them failed"));
    TRY(corrections_forget(s->directory));
    s->result->port = postmaster_of(s->setup.data_directory).port;
    if (promoted.count > 0)
        s->result->timeline = history_timeline(&promoted);
    return NULL;
}

void clone_setup_free(clone_setup *s)
{
    if (s->result)
        host_findings_move(&s->fit.findings, &s->result->findings);
    host_fit_free(&s->fit);
    free(s->directory);
    free(s->old_directory);
    free(s->conninfo);
    free(s->programs);
}
