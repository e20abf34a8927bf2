#include "archive/lease_record.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "archive/record.h"
#include "archive/state.h"
#include "base/file.h"
#include "base/json.h"
#include "base/process.h"
#include "base/text.h"

static const char *const kind_names[] = {"writes", "reads", "reads-all", "replays-wal"};

instant archive_now(archive *a)
{
    return clock_now() + store_read_clock(a->store).offset;
}

/* Pids can be compared only within one boot of one kernel, and one pid namespace. */
static char *pid_space(void)
{
    AUTO_BUF buf boot = {0};
    struct stat space;
    err_free(file_read_all("/proc/sys/kernel/random/boot_id", &boot));
    if (boot.length == 0 || stat("/proc/self/ns/pid", &space) != 0)
        return NULL;
    return str_format("%s:%ju", text_trim(boot.data), (uintmax_t)space.st_ino);
}

void lease_record_encode(const leased_job *job, unsigned seconds, buf *out)
{
    AUTO_FREE char *host = process_host_name();
    AUTO_FREE char *space = job->kind == JOB_REPLAYS_WAL ? NULL : pid_space();
    AUTO_JSON json_t *record = json_pack(
        "{so so ss so si so si ss}", "backup", json_text(job->backup), "reads", json_text(job->reads), "job",
        kind_names[job->kind], "host", json_text(host), "pid", (int)getpid(), "pid_space", json_text(space),
        "seconds", (int)seconds, "expires", format_instant(clock_now() + seconds * MICROS_PER_SECOND).text);
    record_print(record, RECORD_COMPACT, out);
}

static bool has_ended_here(const json_t *record)
{
    AUTO_FREE char *space = pid_space();
    uint64_t pid = 0;
    return space && text_equal(space, json_member_text(record, "pid_space")) &&
           json_member_u64(record, "pid", &pid) && !process_is_alive((pid_t)pid);
}

char *lease_record_backup(const json_t *record, const char *member)
{
    const char *name = json_member_text(record, member);
    return name && *backup_name_segment(name).text && !strchr(name, '/') ? str_copy(name) : NULL;
}

static job_kind kind_in(const json_t *record)
{
    for (size_t kind = 0; kind < COUNT_OF(kind_names); kind++)
        if (text_equal(json_member_text(record, "job"), kind_names[kind]))
            return (job_kind)kind;
    return JOB_WRITES;
}

err *lease_record_load(archive *a, const store_object *listed, leased_jobs *out)
{
    AUTO_JSON json_t *record = NULL;
    uint64_t seconds = LEASE_SECONDS, pid = 0;
    err *e = err_ignore(ERR_CORRUPT, record_get(a->store, listed->key, MIB, &record));
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    json_member_u64(record, "seconds", &seconds);
    json_member_u64(record, "pid", &pid);
    const char *host = json_member_text(record, "host");
    leased_job job = {lease_record_backup(record, "backup"), lease_record_backup(record, "reads"),
                      .kind = kind_in(record), .key = str_copy(listed->key),
                      .until = listed->modified +
                               (instant)MIN(seconds, LONGEST_LEASE_SECONDS) * MICROS_PER_SECOND};
    job.live = record && MAX(archive_now(a), listed->modified) < job.until && !has_ended_here(record);
    job.holder = str_format("%s on %s",
                            job.kind == JOB_REPLAYS_WAL ? "a server" : label_of("process %" PRIu64, pid).text,
                            host ? host : "another host");
    VEC_PUSH(out, job);
    return NULL;
}

void leased_jobs_free(leased_jobs *jobs)
{
    VEC_EACH (job, jobs) {
        free(job->backup);
        free(job->reads);
        free(job->key);
        free(job->holder);
    }
    VEC_FREE(jobs);
}
