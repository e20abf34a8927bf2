#include "backup/catalog/lease.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backup/format/layout.h"
#include "backup/format/sentinel.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/process.h"

#define LEASE_FOLDER OWN_FOLDER "leases/"
#define BACKUP_LEASES LEASE_FOLDER "backup-"
#define EXPIRY_LEASES LEASE_FOLDER "expiry-"
/* Many renewals long, so that it also covers clocks that disagree. */
#define LEASE_SECONDS 600
#define RELEASE_SECONDS 30

/* A lease is taken over by creating its next generation, which only one job can do. */
struct lease {
    archive *archive;
    char *backup, *reads; /* `backup` is NULL for an expiry */
    char *prefix;         /* of the keys of all its generations */
    char *key;
    label token;
};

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

static void encode(const lease *l, buf *out)
{
    AUTO_FREE char *host = process_host_name();
    AUTO_FREE char *space = pid_space();
    AUTO_JSON json_t *record = json_pack(
        "{so so ss so si so ss}", "backup", json_text(l->backup), "reads", json_text(l->reads), "token",
        l->token.text, "host", json_text(host), "pid", (int)getpid(), "pid_space", json_text(space),
        "expires", format_instant(clock_now() + LEASE_SECONDS * MICROS_PER_SECOND).text);
    json_print(record, 0, out);
}

/* A lease that has vanished or cannot be parsed gives NULL. */
static err *read_record(archive *a, const char *key, json_t **record)
{
    AUTO_BUF buf text = {0};
    TRY(err_ignore(ERR_NOT_FOUND, store_get(a->store, key, MIB, &text)));
    err_free(json_parse(&text, record));
    return NULL;
}

static bool is_live(const json_t *record)
{
    const char *expires = json_member_text(record, "expires");
    instant until = 0;
    uint64_t pid = 0;
    AUTO_FREE char *space = pid_space();
    err_free(parse_instant(expires ? expires : "", &until));
    if (space && text_equal(space, json_member_text(record, "pid_space")) &&
        json_member_u64(record, "pid", &pid) && !process_is_alive((pid_t)pid))
        return false;
    return clock_now() < until;
}

static err *clear_dead(archive *a, const char *key, const json_t *record)
{
    const char *backup = json_member_text(record, "backup");
    if (backup && *backup_name_segment(backup).text && !strchr(backup, '/')) {
        AUTO_FREE char *folder = backup_key(backup, "");
        TRY(store_abort_uploads(a->store, folder));
    }
    return store_remove_one(a->store, key);
}

static err *create(lease *l, const store_listing *existing)
{
    unsigned long generation = 0;
    VEC_EACH (object, existing)
        if (text_starts_with(object->key, l->prefix))
            generation = MAX(generation, strtoul(object->key + strlen(l->prefix), NULL, 10));
    l->key = str_format("%s%06lu.json", l->prefix, generation + 1);
    AUTO_BUF buf text = {0};
    encode(l, &text);
    return store_create_bytes(l->archive->store, l->key, text.data, text.length);
}

static err *take(lease *l)
{
    archive *a = l->archive;
    AUTO_LISTING store_listing existing = {0};
    AUTO_JSON json_t *dead = json_object();
    TRY(store_list(a->store, &(store_query){.prefix = l->backup ? BACKUP_LEASES : EXPIRY_LEASES}, &existing));
    VEC_EACH (object, &existing) {
        AUTO_JSON json_t *record = NULL;
        TRY(read_record(a, object->key, &record));
        const char *host = json_member_text(record, "host");
        if (!is_live(record))
            json_object_set(dead, object->key, record ? record : json_null());
        else if (text_starts_with(object->key, l->prefix))
            return err_new(ERR_CONFLICT, "process %d on %s holds the lease until %s",
                           (int)json_integer_value(json_object_get(record, "pid")),
                           host ? host : "another host", json_member_text(record, "expires"));
    }
    TRY(create(l, &existing));

    const char *key;
    json_t *record;
    json_object_foreach (dead, key, record)
        log_and_free(LOG_WARNING, err_wrap(clear_dead(a, key, record), "clean up after a backup that died"));
    return NULL;
}

/* Takes over the strings in `wanted`. */
static err *acquire(lease wanted, lease **out)
{
    lease *l = NEW(lease);
    *l = wanted;
    l->token = label_of("%016" PRIx64, random64());
    err *e = take(l);
    if (e)
        lease_free(l);
    else
        *out = l;
    return e;
}

err *lease_acquire(archive *a, const char *backup, const char *reads, lease **out)
{
    label segment = backup_name_segment(backup);
    char *prefix = str_format(BACKUP_LEASES "%.8s-%s-", segment.text, segment.text + 8);
    err *e = acquire((lease){a, str_copy(backup), str_copy(reads), prefix}, out);
    if (err_is(e, ERR_CONFLICT))
        e = err_hint(err_wrap(e, "another backup named %s is running", backup), "wait for it to end");
    return e;
}

err *lease_acquire_expiry(archive *a, lease **out)
{
    err *e = acquire((lease){.archive = a, .prefix = str_copy(EXPIRY_LEASES)}, out);
    if (err_is(e, ERR_CONFLICT))
        e = err_hint(err_wrap(e, "another expire or delete is running"), "wait for it to end");
    return e;
}

err *leases_list(archive *a, leased_jobs *out)
{
    AUTO_LISTING store_listing existing = {0};
    TRY(store_list(a->store, &(store_query){.prefix = BACKUP_LEASES}, &existing));
    VEC_EACH (object, &existing) {
        AUTO_JSON json_t *record = NULL;
        TRY(read_record(a, object->key, &record));
        const char *backup = json_member_text(record, "backup");
        if (backup && *backup_name_segment(backup).text && !strchr(backup, '/'))
            VEC_PUSH(out, (leased_job){str_copy(backup), str_copy(json_member_text(record, "reads")),
                                       is_live(record)});
    }
    return NULL;
}

void leased_jobs_free(leased_jobs *jobs)
{
    VEC_EACH (job, jobs) {
        free(job->backup);
        free(job->reads);
    }
    VEC_FREE(jobs);
}

bool lease_has_key(const lease *l, const char *key)
{
    return text_equal(l->key, key);
}

static err *lost(const lease *l)
{
    return err_hint(
        l->backup ? err_new(ERR_CONFLICT, "another job took backup %s for dead and cleared it", l->backup)
                  : err_new(ERR_CONFLICT, "another job took this one for dead"),
        "this process was stopped or cut off for minutes; run it again");
}

static err *check_no_successor(void *held)
{
    const lease *l = held;
    AUTO_LISTING store_listing later = {0};
    TRY(store_list(l->archive->store, &(store_query){.prefix = l->prefix, .start_after = l->key}, &later));
    return later.count == 0 ? NULL : lost(l);
}

static err *check_token(void *held)
{
    const lease *l = held;
    AUTO_JSON json_t *record = NULL;
    TRY(read_record(l->archive, l->key, &record));
    return text_equal(json_member_text(record, "token"), l->token.text) ? NULL : lost(l);
}

err *lease_check(const lease *l)
{
    return RUN_TOGETHER((void *)l, check_no_successor, check_token);
}

static err *renew(void *held)
{
    lease *l = held;
    TRY(lease_check(l));
    AUTO_BUF buf text = {0};
    encode(l, &text);
    return store_replace(l->archive->store, l->key, text.data, text.length);
}

void lease_keep(lease *l, timer *t, task_group *group)
{
    timer_start(t, group, LEASE_RENEWAL_SECONDS, renew, l);
}

static err *release_if_held(void *held)
{
    TRY(lease_check(held));
    return lease_release(held);
}

err *lease_work_under(lease *l, err *(*work)(void *context, const lease *own), void *context)
{
    task_group group;
    timer renewal = {0};
    group_begin(&group);
    err *e = lease_check(l);
    lease_keep(l, &renewal, &group);
    group_fail(&group, e ? e : work(context, l));
    timer_stop(&renewal);
    e = group_end(&group, NULL);
    log_and_free(LOG_WARNING,
                 err_wrap(run_shielded(RELEASE_SECONDS, release_if_held, l), "give up the lease"));
    lease_free(l);
    return e;
}

err *lease_release(lease *l)
{
    return store_remove_one(l->archive->store, l->key);
}

void lease_free(lease *l)
{
    if (!l)
        return;
    free(l->backup);
    free(l->reads);
    free(l->prefix);
    free(l->key);
    free(l);
}
