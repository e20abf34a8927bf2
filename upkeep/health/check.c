/*
 * The steps of `check`.
 *
 * Settings that look right prove nothing, so it has the server archive a real segment and reads that back.
 * That takes a commit, which would split the archive if this server has been replaced as the primary, so the
 * round trip is then skipped. Health is judged even if the round trip fails, since it often explains why.
 */
#include "upkeep/health/check.h"

#include "archive/fan_out.h"
#include "archive/wal_notes.h"
#include "archive/wal_objects.h"
#include "backup/push/wal_wait.h"
#include "base/file.h"
#include "base/machine.h"
#include "base/text.h"
#include "postgres/control.h"
#include "postgres/wal_reader.h"
#include "upkeep/health/key_check.h"
#include "upkeep/health/policy_check.h"
#include "upkeep/setup/policy_changes.h"
#include "upkeep/setup/probe.h"
#include "upkeep/versions/stolen_key.h"
#include "wal/objects/role.h"

/* The first push starts the watcher, which may take a moment to announce itself. */
#define WATCHER_SECONDS 2

typedef struct {
    archive *archive;
    const check_request *request;
    check_result *result;
    session *server;
    cluster_identity cluster;
    char *data_directory; /* NULL if it is not readable here */
    bool is_standby;
    label archived; /* the segment that made the round trip; empty if none did */
} check_run;

PRINTF_LIKE(4, 5)
static void report(const check_run *run, health_state status, const char *step, const char *format, ...)
{
    AUTO_FREE char *finding = STR_OF_ARGUMENTS(format);
    run->request->report(run->request->context, status, step, finding, NULL);
}

/* Takes over `problem`, and does nothing if it is NULL. */
static void warn(const check_run *run, const char *step, err *problem)
{
    if (problem)
        run->request->report(run->request->context, HEALTH_WARNING, step, err_message(problem),
                             err_advice(problem));
    err_free(problem);
}

static err *check_store(check_run *run)
{
    TRY(setup_probe_store(run->archive));
    report(run, HEALTH_OK, "store", "%s can be written, read and listed", archive_location(run->archive));
    return NULL;
}

static err *try_mirror(const check_run *run, mirror *m)
{
    archive *other = NULL;
    TRY(mirror_reach(m, &other));
    TRY(setup_probe_store(other));
    TRY(run->server ? archive_claim_afresh(archive_main(other), run->cluster) : archive_check_key(other));
    report(run, HEALTH_OK, "mirror", "%s, which is %s, can be written, read and listed", mirror_name(m),
           archive_location(other));
    bool has_it = true;
    TRY(*run->archived.text ? wal_object_exists(other, run->archived.text, &has_it) : NULL);
    if (!has_it)
        report(run, HEALTH_WARNING, "mirror",
               "%s has not got %s yet; the server's log says why it is passed by", mirror_name(m),
               run->archived.text);
    return NULL;
}

/* It is needed only in an outage, so nothing else would show in time that it cannot be written. */
static err *try_failover_storage(const check_run *run, mirror *m)
{
    archive *other = NULL;
    TRY(mirror_reach(m, &other));
    TRY(setup_probe_store(other));
    report(run, HEALTH_OK, "failover", "%s, which is %s, can be written, read and listed", mirror_name(m),
           archive_location(other));
    return NULL;
}

static err *check_mirrors(const check_run *run)
{
    mirror_set mirrors;
    TRY(archive_mirrors(run->archive, &mirrors));
    for (size_t i = 0; i < mirrors.count; i++) {
        mirror *m = mirrors.items[i];
        TRY(mirror_is_failover(m)
                ? err_wrap(try_failover_storage(run, m), "the failover storage %s", mirror_name(m))
                : err_wrap(try_mirror(run, m), "the mirror %s", mirror_name(m)));
    }
    return NULL;
}

static err *check_role(check_run *run)
{
    control local = {0};
    TRY(session_required_setting(run->server, "data_directory", &run->data_directory));
    err_free(control_read(run->data_directory, &local, NULL));
    if (local.system_id != run->cluster.system_id)
        str_replace(&run->data_directory, NULL);
    if (run->data_directory)
        TRY(role_check_writer(run->archive, run->data_directory));
    return setup_check_branch(run->archive, run->server);
}

static err *check_server(check_run *run)
{
    AUTO_FREE char *mode = NULL;
    AUTO_FREE char *restart = NULL;
    TRY(setup_connect(run->request->health.server.data_directory, &run->request->health.server.connection,
                      &run->server));
    TRY(setup_identify(run->server, &run->cluster));
    TRY(check_role(run));
    TRY(session_in_recovery(run->server, &run->is_standby));
    TRY(session_required_setting(run->server, "archive_mode", &mode));
    TRY(session_value(run->server,
                      "SELECT 1 FROM pg_settings WHERE name = 'archive_mode' AND pending_restart", NULL,
                      &restart));
    if (text_equal(mode, "off"))
        return err_hint(err_new(ERR_INVALID, "archive_mode is off"), "%s",
                        restart ? "restart the server" : "run `wal-c init`, then restart the server");
    TRY(archive_claim_afresh(run->archive, run->cluster));
    report(run, HEALTH_OK, "server", "PostgreSQL %d.%d, a %s, owns this archive",
           session_version(run->server) / 10000, session_version(run->server) % 100,
           run->is_standby ? "standby" : "primary");
    return NULL;
}

static err *read_back(const check_run *run, const char *name)
{
    AUTO_WAL_READER wal_reader *reader = wal_reader_new(NULL);
    err *e = wal_object_read(run->archive, name, wal_reader_sink(reader));
    if (e)
        return wal_note_read_digest(run->archive, name, e, &(digest){0});
    const char *stopped = wal_reader_extent(reader).stopped;
    return !stopped ? NULL : err_new(ERR_CORRUPT, "the archived segment %s is damaged: %s", name, stopped);
}

static err *is_superseded(const check_run *run, bool *superseded)
{
    AUTO_FREE char *own = NULL;
    AUTO_SUCCESSION succession line = {0};
    AUTO_TIMELINE_TREE timeline_tree tree = {0};
    TRY(session_value(run->server, "SELECT left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)", NULL,
                      &own));
    TRY(timeline_tree_load(run->archive, TIMELINES_ONLY, &tree));
    if (tree.timelines.count > 1) {
        timeline_tree_free(&tree);
        TRY(timeline_tree_load(run->archive, TIMELINES_WITH_WAL, &tree));
    }
    TRY(succession_judge(run->archive, &tree, &line));
    *superseded =
        !err_succeeded(succession_check_server(&line, (timeline_id)strtoul(own ? own : "", NULL, 16)));
    return NULL;
}

static err *check_round_trip(check_run *run)
{
    bool superseded = false;
    if (run->is_standby) {
        report(run, HEALTH_WARNING, "archiving",
               "a standby cannot finish a segment; run this on the primary too");
        return NULL;
    }
    /* Our own commit there would split the archive. The conditions of health report why. */
    TRY(is_superseded(run, &superseded));
    if (superseded)
        return NULL;
    /* The server switches only a segment that has something in it. */
    AUTO_ROWS PGresult *switched = NULL;
    TRY(session_query(run->server, "SET synchronous_commit = local", NULL, NULL));
    TRY(session_query(run->server, "SELECT txid_current()", NULL, NULL));
    double started = clock_elapsed();
    err *e = session_query(run->server, "SELECT at, pg_walfile_name(at) FROM pg_switch_wal() AS at", NULL,
                           &switched);
    if (err_is(e, ERR_DENIED))
        return err_hint(e,
                        "connect as a superuser, or GRANT EXECUTE ON FUNCTION pg_switch_wal() TO the role");
    TRY(e);
    wal_name parsed;
    lsn end = 0;
    TRY(parse_lsn(PQgetvalue(switched, 0, 0), &end));
    if (!wal_name_parse(PQgetvalue(switched, 0, 1), &parsed))
        return err_new(ERR_SYSTEM, "the server did not name the segment it finished");

    /* Versions disagree on which segment holds a position on the boundary, so only the timeline is taken. */
    AUTO_HISTORY history h = {0};
    lsn start = segment_start(end - 1, run->cluster.segment_size);
    label name = segment_name(parsed.timeline, start, run->cluster.segment_size);
    TRY(history_parse(parsed.timeline, &(buf){0}, &h));
    TRY(wal_wait_for(&(wal_wait){run->archive, run->server, run->data_directory, false, &h,
                                 run->cluster.segment_size, run->request->health.archiver_patience},
                     start, start + 1));
    double took = clock_elapsed() - started;
    TRY(read_back(run, name.text));
    run->archived = name;
    report(run, HEALTH_OK, "archiving", "the server archived %s in %s, and it reads back whole", name.text,
           format_duration(took).text);
    return NULL;
}

static err *check_health(check_run *run)
{
    health_request request = run->request->health;
    AUTO_STATUS archive_status status = {0};
    archive_health health;
    request.server.server = run->server;
    request.server.data_directory = run->data_directory;
    request.may_precede_first_backup = true;
    request.watcher_patience = *run->archived.text ? WATCHER_SECONDS : 0;
    err *e = health_judge(run->archive, &request, &status, &health);
    if (e) {
        conditions_free(&health.conditions);
        return e;
    }
    run->result->conditions = health.conditions;
    for (condition_id id = 0; id < CONDITION_COUNT; id++) {
        const condition *c = &health.conditions.items[id];
        if (c->state != HEALTH_UNKNOWN)
            run->request->report(run->request->context, c->state, condition_name(id), c->finding, c->advice);
    }
    return NULL;
}

/* The cause comes before its effects: a replaced primary's WAL, say, has a gap too. */
static err *worst_failure(const conditions *all)
{
    err *e = err_first(condition_failure(all, CONDITION_CLUSTER), condition_failure(all, CONDITION_SPLIT));
    for (condition_id id = 0; id < CONDITION_COUNT && !e; id++)
        e = condition_failure(all, id);
    return e;
}

static err *check_branches(const check_run *run)
{
    AUTO_BRANCH_RECORDS branch_records branches = {0};
    err *e = branch_records_list(archive_store(archive_main(run->archive)), &branches);
    if (branches.count > 0)
        report(run, HEALTH_WARNING, "branches",
               "there %s %zu; WAL-G's `delete` keeps a branch's backup but not the WAL up to its fork, which "
               "only expiry by wal-c protects",
               branches.count == 1 ? "is" : "are", branches.count);
    return e;
}

static void check_disk(const check_run *run)
{
    if (run->data_directory && setup_shares_disk(run->archive, run->data_directory))
        report(run, HEALTH_WARNING, "disk",
               "the archive is on the data directory's file system, and is lost with it");
}

static err *check_exposure(check_run *run, double *timeout)
{
    AUTO_FREE char *setting = NULL;
    TRY(session_required_setting(run->server, "archive_timeout", &setting));
    *timeout = strtod(setting, NULL);
    label open_segment = format_size(run->cluster.segment_size);
    if (*timeout > 0) {
        run->result->seconds_at_risk = *timeout;
        report(run, HEALTH_OK, "at risk",
               "a lost node loses at most the last %s of commits, and at most %s of WAL",
               format_duration(*timeout).text, open_segment.text);
    } else {
        report(
            run, HEALTH_WARNING, "at risk",
            "archive_timeout is 0, so a lost node loses up to %s of WAL, however old; `wal-c init` sets it",
            open_segment.text);
    }
    return NULL;
}

/* Counts whole segments, since one that archive_timeout ends early takes as much room as a full one. */
static err *check_endurance(check_run *run, double timeout)
{
    AUTO_FREE char *wal_directory = run->data_directory ? path_join(run->data_directory, "pg_wal") : NULL;
    uint64_t room = 0;
    if (!wal_directory || !machine_free_space(wal_directory, &room)) {
        report(run, HEALTH_WARNING, "outage", "run this on the server's host to see how long pg_wal lasts");
        return NULL;
    }
    AUTO_FREE char *average = NULL;
    TRY(session_value(run->server,
                      "SELECT greatest(archived_count, 1) / greatest(extract(epoch FROM now() - "
                      "coalesce(stats_reset, pg_postmaster_start_time())), 60) FROM pg_stat_archiver",
                      NULL, &average));
    double rate = run->cluster.segment_size *
                  MAX(strtod(average ? average : "0", NULL), timeout > 0 ? 1 / timeout : 1e-9);
    run->result->pg_wal_lasts_seconds = (double)room / rate;
    report(run, run->result->pg_wal_lasts_seconds < 3600 ? HEALTH_WARNING : HEALTH_OK, "outage",
           "if the store goes down, pg_wal lasts about %s: %s free, filling at %s an hour",
           format_duration(run->result->pg_wal_lasts_seconds).text, format_size(room).text,
           format_size((uint64_t)(rate * 3600)).text);
    return NULL;
}

static const char *cost_of(codec c)
{
    switch (c) {
    case CODEC_LZ4:
        return "backups take about a third more space and network than with zstd";
    case CODEC_BROTLI:
        return "backups and restores take several times the CPU of zstd, and WAL has no checksum but its own";
    case CODEC_LZMA:
        return "backups and restores are many times slower than with zstd, and --delta downloads everything";
    default:
        return "backups take about three times the space and network of zstd";
    }
}

static err *check_format(check_run *run)
{
    TRY(archive_check_key(run->archive));
    envelope form = archive_form_now(run->archive);
    if (form.codec != CODEC_ZSTD)
        report(run, HEALTH_WARNING, "codec", "with %s, %s", codec_name(form.codec), cost_of(form.codec));
    key_report keys;
    TRY(key_check(run->archive, &keys));
    if (keys.finding)
        report(run, HEALTH_OK, "encryption", "%s", keys.finding);
    warn(run, "encryption", keys.warning);
    free(keys.finding);
    return NULL;
}

static err *check_policy(const check_run *run)
{
    AUTO_POLICY policy_in_force policy = {0};
    bool was_behind = false;
    TRY(archive_mend_policy(run->archive, &was_behind));
    TRY(archive_policy_afresh(run->archive, &policy));
    if (was_behind)
        report(run, HEALTH_WARNING, "policy", "the servers had not learned of its last change, and now do");
    err *unstored = policy_find_unstored(&policy, archive_settings(run->archive));
    err *overruled = policy_find_overruled(&policy);
    if (!unstored && !overruled && policy.record)
        report(run, HEALTH_OK, "policy", "it is stored in the archive, and this host follows it");
    warn(run, "policy", unstored);
    warn(run, "policy", overruled);
    return NULL;
}

static err *check_lock(const check_run *run)
{
    object_lock lock = {0};
    if (!store_abilities_of(archive_store(run->archive))->has_locks) {
        AUTO_POLICY policy_in_force policy = {0};
        TRY(archive_policy(run->archive, &policy));
        return policy_check_lockable(run->archive, policy.text[POLICY_LOCK_PERIOD]);
    }
    err *e = *run->archived.text ? policy_check_wal_lock(run->archive, run->archived.text, &lock) : NULL;
    if (err_is(e, ERR_CONFLICT) || err_is(e, ERR_CANCELLED))
        return e;
    if (!e && lock.until)
        report(run, HEALTH_OK, "lock", "%s is locked until %s", run->archived.text,
               format_instant_as(lock.until, "%F %T UTC").text);
    warn(run, "lock", e);
    return NULL;
}

static void check_theft(const check_run *run)
{
    theft_verdict verdict = {0};
    if (!store_may_keep_versions(archive_store(run->archive)))
        return;
    warn(run, "theft", judge_stolen_key(run->archive, &verdict));
    if (verdict.finding)
        run->request->report(run->request->context,
                             verdict.survives == BUCKET_YES ? HEALTH_OK : HEALTH_WARNING, "theft",
                             verdict.finding, verdict.advice);
    free(verdict.finding);
}

static err *run_checks(check_run *run)
{
    double timeout = 0;
    TRY(archive_load_branch(run->archive));
    TRY(check_store(run));
    TRY(check_format(run));
    check_theft(run);
    if (run->request->store_only) {
        TRY(check_lock(run));
        return check_mirrors(run);
    }
    TRY(check_server(run));
    err *trip = check_round_trip(run);
    TRY(err_is(trip, ERR_CANCELLED) ? trip : err_first(trip, check_health(run)));
    TRY(check_branches(run));
    check_disk(run);
    TRY(check_exposure(run, &timeout));
    TRY(check_endurance(run, timeout));
    err *e = check_policy(run);
    if (!e)
        e = check_lock(run);
    if (!e)
        e = check_mirrors(run);
    return err_first(worst_failure(&run->result->conditions), e);
}

err *check_archiving(archive *a, const check_request *request, check_result *out)
{
    *out = (check_result){-1, -1};
    check_run run = {.archive = a, .request = request, .result = out};
    err *e = run_checks(&run);
    session_close(run.server);
    free(run.data_directory);
    return e;
}
