#include "recovery/clone/setup.h"

#include "base/log.h"
#include "base/path.h"
#include "base/text.h"
#include "postgres/postmaster.h"
#include "postgres/server.h"
#include "recovery/clone/preview.h"
#include "recovery/clone/upstream.h"
#include "recovery/plan/membership.h"
#include "recovery/start/start.h"

/*
 * Settles a standby's role and hooks. It uses the archive only if its source belongs to it: the settings may
 * name another cluster's archive merely because they are this host's.
 */
static err *choose_archive(clone_setup *s, replication *walsender, const server_identity *server)
{
    archive *a = s->setup.archive;
    bool is_patronis = new_server_is_patronis(&s->server);
    clone_result *result = s->result;
    AUTO_FREE char *mode = NULL;
    TRY(replication_show(walsender, "archive_mode", &mode));
    bool source_archives = !text_equal(mode, "off");
    err *e = a ? membership_check(a, walsender, server) : NULL;
    if (err_is(e, ERR_CANCELLED))
        return e;
    if (e && !is_patronis)
        log_warning("the clone will not use the archive %s: %s", archive_location(a), err_message(e));
    result->reads_archive = a && !e;
    result->will_archive = result->reads_archive && source_archives;
    if (source_archives && !result->will_archive && !is_patronis)
        strings_add(&result->missing,
                    str_copy("archiving, which its source has on; run `wal-c init` here before a failover"));
    err_free(e);
    if (result->reads_archive) {
        s->server.role = role_of_writer(a);
        s->setup.hooks = source_archives ? HOOKS_BOTH : HOOKS_FETCH_ONLY;
        return NULL;
    }
    /* Patroni turns archiving on whatever we decide, so the standby of a copy must be marked a copy. */
    e = a && is_patronis ? membership_check_role(a, walsender) : NULL;
    if (err_is(e, ERR_INVALID))
        s->server.role = ROLE_COPY;
    else
        s->setup.archive = NULL;
    return err_ignore(ERR_INVALID, e);
}

/* A role that may read no files cannot see where the source has its socket. */
static err *check_port(const clone_setup *s, replication *walsender)
{
    const char *sources = PQport(session_connection(replication_session(walsender)));
    if (!new_server_is_started_by_us(&s->server) || !s->setup.beside_source ||
        !text_equal(label_of("%u", s->fit.port).text, sources))
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "the clone cannot start on port %s, which its source has on this host", sources),
        "name another with --listen-port");
}

err *clone_setup_prepare(const clone_request *request, replication *walsender, const session *first,
                         clone_result *result, clone_setup *out)
{
    static const backup_info not_taken_yet;
    server_identity identity;
    int major_version = session_version(first) / 10000;
    *out = (clone_setup){.server = *request->server,
                         .result = result,
                         .directory = path_absolute(request->server->place.directory),
                         .conninfo = upstream_conninfo(first),
                         .plan.backup = &not_taken_yet};
    out->server.upstream.primary = out->conninfo;
    out->setup = (recovery_setup){.server = &out->server,
                                  .plan = &out->plan,
                                  .data_directory = out->directory,
                                  .archive = request->archive,
                                  .hooks = HOOKS_NONE,
                                  .beside_source = remote_is_on_this_host(first),
                                  .fit = &out->fit};
    TRY(replication_identify(walsender, &identity));
    out->segment_size = identity.segment_size;
    if (new_server_is_started_by_us(&out->server))
        TRY(server_find_programs(major_version, out->server.programs, &out->programs));
    TRY(recovery_setup_begin_check(
        &out->setup, (host_request){.major_version = major_version, .programs = out->programs}));
    return new_server_is_standby(&out->server) ? choose_archive(out, walsender, &identity) : NULL;
}

err *clone_setup_check(clone_setup *s, const remote_access *access, const source *saved)
{
    s->fit.request.old_directory = saved ? saved->root : NULL;
    s->fit.sees_only_some = !saved;
    TRY(saved ? preview_over_sql(&s->setup, access->sql, saved)
              : preview_over_replication(&s->setup, access->walsender));
    TRY(host_findings_refuse_plan(&s->fit.findings, new_server_is_started_by_us(&s->server)));
    if (saved)
        host_findings_log(&s->fit.findings);
    else
        TRY(check_port(s, access->walsender));
    return corrections_secure(&s->fit.wanted, s->directory);
}

err *clone_setup_write(clone_setup *s, const destination *d, const backup_info *backup,
                       const char *tablespace_folder)
{
    s->plan.backup = backup;
    s->plan.end = backup->finish;
    TRY(recovery_setup_take_files(&s->setup, d));
    TRY(recovery_setup_write_role(&s->setup, d, tablespace_folder));
    TRY(recovery_config_write(&s->setup, &s->result->missing));
    if (s->fit.port)
        s->result->port = label_of("%u", s->fit.port);
    /* Before a start, the directory is completed first, so that a correction costs no second copy. */
    return new_server_is_started_by_us(&s->server) ? NULL : host_findings_refusal(&s->fit.findings);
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
    free(s->conninfo);
    free(s->programs);
}
