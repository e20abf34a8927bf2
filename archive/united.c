/* Opens a united archive, and reads through it. archive/united_members.c says how long a member is awaited.
 */
#include "archive/united.h"

#include <string.h>

#include "archive/beside.h"
#include "archive/outages.h"
#include "archive/policy.h"
#include "archive/united_members.h"
#include "base/log.h"
#include "base/text.h"

/* A quick handle waits at least this long for a request that hangs. */
#define QUICK_STALL_SECONDS 5

bool archive_is_united(const archive *a)
{
    return united_of(a) != NULL;
}

bool archive_has_copies(const archive *a)
{
    return united_of(a) && united_of(a)->scope == UNITE_ALL;
}

bool archive_excuses(const archive *a, const char *name)
{
    AUTO_FREE char *names = str_copy(archive_settings(a)->mirrors.without);
    for (char *rest = names, *item; (item = strsep(&rest, ","));)
        if (text_equal(text_trim(item), name) || text_equal(text_trim(item), EVERY_ARCHIVE))
            return true;
    return false;
}

/* Without a quick handle, as when the store cannot be opened twice, the patient one serves. */
static void open_handles(member *m, archive *patient, double patience)
{
    store *s = NULL;
    m->quick_config = patient->config->store;
    m->quick_config.retry_timeout = MIN(m->quick_config.retry_timeout, patience);
    m->quick_config.stall_timeout = MIN(m->quick_config.stall_timeout, MAX(patience, QUICK_STALL_SECONDS));
    m->patient.main = patient;
    if (err_succeeded(store_open(&m->quick_config, &s)))
        m->quick.main = archive_open_beside(patient, s);
}

static void add_mirror(united *u, archive *first, mirror *described)
{
    member *m = &u->members[u->count++];
    archive *opened = NULL;
    *m = (member){mirror_name(described), mirror_place(described), mirror_is_failover(described)};
    m->is_excused = u->scope == UNITE_ALL && archive_excuses(first, m->name);
    err *e = mirror_open(described, &opened);
    if (e)
        member_fall_silent(u, m, e);
    else
        open_handles(m, opened, first->config->mirrors.read_patience);
}

/* NULL if the first archive would be the only member. */
static archive *open_main(archive *first, const mirror_set *set, unite_scope scope)
{
    united *u = NEW(united);
    *u = (united){.scope = scope, .count = 1, .lock = PTHREAD_MUTEX_INITIALIZER};
    u->members[0] = (member){FIRST_ARCHIVE_NAME, archive_location(first),
                             .is_excused = scope == UNITE_ALL && archive_excuses(first, FIRST_ARCHIVE_NAME)};
    for (size_t i = 0; i < set->count; i++)
        if (scope == UNITE_ALL || mirror_is_failover(set->items[i]))
            add_mirror(u, first, set->items[i]);
    if (u->count == 1) {
        free(u);
        return NULL;
    }
    open_handles(&u->members[0], first, first->config->mirrors.read_patience);
    for (member *m = u->members; m < u->members + u->count; m++)
        if (m->patient.main && archive_is_down(m->patient.main))
            member_note_hearsay(u, m);
    u->main = archive_open_beside(first, united_store_open(u));
    return u->main;
}

static archive *on_branch_of(const archive *a, archive *main)
{
    if (!main || !a->branch_name)
        return main;
    archive *branch = archive_open_branch(main, a->branch_name);
    branch->owns_main = true;
    return branch;
}

archive *archive_unite_known(archive *a)
{
    mirror_set set = {0};
    err_free(archive_mirrors_known(a->main, &set));
    return on_branch_of(a, set.count > 0 ? open_main(a->main, &set, UNITE_ALL) : NULL);
}

/* One look at whether a member is there. */
typedef struct {
    united *united;
    member *member;
    cluster_identity owner;
    bool answered;
} hearing;

static bool has_mirror_proper(const united *u)
{
    return u->count > 1 && !u->members[1].is_failover;
}

/*
 * An archive that is unmounted or wiped would call everything absent, so it must show whose it is. Among
 * failover storages, any may be empty. The marker also brings the first archive's list of mirrors.
 */
static err *hear(archive *main, void *argument)
{
    hearing *h = argument;
    bool may_be_empty = h->member->is_failover || !has_mirror_proper(h->united);
    if (may_be_empty) {
        AUTO_LISTING store_listing any = {0};
        TRY(store_list(main->store, &(store_query){.prefix = WAL_FOLDER, .limit = 1}, &any));
    }
    if (h->member->is_failover)
        return NULL;
    err *e = archive_owner(main, &h->owner);
    if (err_is(e, ERR_CORRUPT))
        return err_as(ERR_SYSTEM, e);
    TRY(err_ignore_if(may_be_empty && err_is(e, ERR_INVALID), e));
    archive *patient = h->member->patient.main;
    if (main != patient && main->claimed)
        policy_note_copy(patient, json_incref(main->policy.record));
    return NULL;
}

static err *hear_member(void *unused, size_t index, void *hearings)
{
    (void)unused;
    hearing *h = (hearing *)hearings + index;
    TRY(h->answered ? NULL : member_ask(h->united, h->member, NULL, hear, h, &h->answered));
    if (h->answered)
        member_note_answer(h->united, h->member);
    return NULL;
}

/* Another cluster's WAL and backups must never enter the union, so that is no mere silence. */
static err *hear_all(united *u)
{
    hearing hearings[COUNT_OF(u->members)];
    cluster_identity owner = {0};
    for (size_t i = 0; i < u->count; i++)
        hearings[i] = (hearing){u, &u->members[i]};
    TRY(run_for_each((unsigned)u->count, hearings, u->count, hear_member, NULL));
    /* A member that was passed over on hearsay gets its turn once the others have failed. */
    for (size_t i = 0; i < u->count; i++)
        TRY(hear_member(NULL, i, hearings));
    for (const hearing *h = hearings; h < hearings + u->count; h++) {
        if (owner.system_id && h->owner.system_id && h->owner.system_id != owner.system_id)
            return err_hint(err_new(ERR_INVALID, "the mirror %s (%s) belongs to another cluster",
                                    h->member->name, h->member->place),
                            "correct the setting mirrors");
        owner = owner.system_id ? owner : h->owner;
    }
    return NULL;
}

/* A mistyped name would excuse nobody, and the refusal that follows would ask for the same flag again. */
static err *check_excused_names(const archive *a, const mirror_set *set)
{
    AUTO_STRINGS strings known = {0};
    AUTO_FREE char *names = str_copy(archive_settings(a)->mirrors.without);
    strings_add(&known, str_copy(FIRST_ARCHIVE_NAME));
    for (size_t i = 0; i < set->count; i++)
        strings_add(&known, str_copy(mirror_name(set->items[i])));
    AUTO_FREE char *list = strings_join(&known, ", ");
    for (char *rest = names, *item; (item = strsep(&rest, ","));)
        if (!strings_contain(&known, text_trim(item)) && !text_equal(text_trim(item), EVERY_ARCHIVE))
            return err_hint(
                err_new(ERR_INVALID, "--without-archive: there is no archive named \"%s\"", text_trim(item)),
                "the archives are %s", list);
    return NULL;
}

static bool sets_equal(const mirror_set *a, const mirror_set *b)
{
    return a->count == b->count && memcmp(a->items, b->items, a->count * sizeof(mirror *)) == 0;
}

/* Every reader needs the marker next, so this takes no request of its own. Its other errors are theirs. */
static err *learn_policy(archive *first)
{
    err *e = archive_owner(first, &(cluster_identity){0});
    if (!err_is(e, ERR_TRANSIENT) && !err_is(e, ERR_CANCELLED)) {
        err_free(e);
        return NULL;
    }
    if (!archive_excuses(first, FIRST_ARCHIVE_NAME))
        return e;
    err *plain = err_new(ERR_TRANSIENT, "%s", err_message(e));
    err_free(e);
    return err_hint(plain, "this host knows of no other archive; name the mirrors with --mirrors");
}

err *archive_unite(archive *a, unite_scope scope, archive **out)
{
    mirror_set set = {0}, before = {0};
    archive *main = NULL;
    *out = NULL;
    TRY(archive_mirrors_known(a->main, &set));
    if (set.count == 0 && scope == UNITE_ALL && !a->main->config->mirrors.is_alone) {
        TRY(learn_policy(a->main));
        TRY(archive_mirrors_known(a->main, &set));
    }
    /* What this host knew may be out of date, which the first archive's answer shows. */
    while (!sets_equal(&set, &before)) {
        before = set;
        archive_close(main);
        main = open_main(a->main, &set, scope);
        err *e = main ? hear_all(united_of(main)) : NULL;
        if (e || (e = archive_mirrors_known(a->main, &set))) {
            archive_close(main);
            return e;
        }
    }
    err *e = scope == UNITE_ALL && main ? check_excused_names(a, &set) : NULL;
    if (e)
        archive_close(main);
    else
        *out = on_branch_of(a, main);
    return e;
}

err *archive_silence(archive *a)
{
    united *u = united_of(a);
    for (size_t i = 0; u && i < u->count; i++)
        if (!u->members[i].is_excused)
            TRY(member_refusal(u, &u->members[i], member_silence(u, &u->members[i])));
    return NULL;
}

err *archive_insist(archive *a)
{
    united *u = united_of(a);
    mirror_set before = {0}, after = {0};
    if (!u || u->insists)
        return NULL;
    archive *first = u->members[0].patient.main;
    members_forget_hearsay(u);
    TRY(hear_all(u));
    err *silence = archive_silence(a);
    u->insists = true;
    if (!silence)
        return NULL;
    log_warning("waiting up to %s for every archive to answer; %s",
                format_duration(first->config->store.retry_timeout).text, err_advice(silence));
    err_free(silence);
    TRY(archive_mirrors_known(first, &before));
    TRY(hear_all(u));
    TRY(archive_mirrors_known(first, &after));
    return sets_equal(&before, &after)
               ? NULL
               : err_hint(err_new(ERR_TRANSIENT, "the archive's mirrors have changed"), "run this again");
}

void archive_relax(archive *a)
{
    if (united_of(a))
        united_of(a)->insists = false;
}

static bool is_left_out(united *u, member *m)
{
    return m->is_excused && !err_succeeded(member_silence(u, m));
}

char *archive_left_out(archive *a)
{
    united *u = united_of(a);
    AUTO_STRINGS strings names = {0};
    for (size_t i = 0; u && i < u->count; i++)
        if (!err_succeeded(member_silence(u, &u->members[i])))
            strings_add(&names, str_copy(u->members[i].name));
    return names.count > 0 ? strings_join(&names, ", ") : NULL;
}

archive *archive_plain(archive *a)
{
    united *u = united_of(a);
    return u ? member_branch(u, &u->members[0].patient, a->branch_name) : a;
}

archive *archive_answering(archive *a)
{
    united *u = united_of(a);
    for (size_t i = 0; u && i < u->count; i++)
        if (err_succeeded(member_silence(u, &u->members[i])))
            return member_branch(u, &u->members[i].patient, a->branch_name);
    return archive_plain(a);
}

archive *archive_decider(archive *a)
{
    united *u = united_of(a);
    for (size_t i = 0; u && i < u->count; i++)
        if (u->members[i].patient.main && !is_left_out(u, &u->members[i]))
            return member_branch(u, &u->members[i].patient, a->branch_name);
    return archive_plain(a);
}

static err *ask(archive *a, size_t index, member_call call, void *argument, bool *answered)
{
    united *u = united_of(a);
    bool shares = false;
    *answered = false;
    TRY(member_shares_branch(u, &u->members[index], a->branch_name, &shares));
    return shares ? member_ask(u, &u->members[index], a->branch_name, call, argument, answered) : NULL;
}

err *archive_try_members(archive *a, member_call call, void *argument)
{
    const united *u = united_of(a);
    if (!u)
        return call(a, argument);
    err *absent = NULL, *unusable = NULL;
    /* If none answers, there is a second round, for those that were passed over on hearsay. */
    for (size_t turn = 0; turn < 2 * u->count && !(turn == u->count && (absent || unusable)); turn++) {
        size_t i = turn % u->count;
        bool answered = false;
        err *e = ask(a, i, call, argument, &answered);
        if (err_is(e, ERR_NOT_FOUND)) {
            absent = err_first(absent, e);
        } else if (err_is(e, ERR_CORRUPT) || err_is(e, ERR_KEY)) {
            unusable = err_first(unusable, e);
        } else if (e || answered) {
            err_free(absent);
            log_and_free(LOG_WARNING,
                         e ? unusable
                           : err_wrap(unusable, "using the archive %s instead", u->members[i].name));
            return e;
        }
    }
    err *e = err_first(unusable, absent);
    return e ? e : err_new(ERR_TRANSIENT, "none of the archives answers");
}

typedef struct {
    err *(*read)(archive *one, void *argument, sink out);
    void *argument;
    buf content;
} held_read;

static err *read_into_memory(archive *one, void *argument)
{
    held_read *r = argument;
    buf_truncate(&r->content, 0);
    return r->read(one, r->argument, collector_sink(&(collector){&r->content, SIZE_MAX}));
}

/* Damage shows only at the end of a stream, and what a sink has been given cannot be taken back. */
err *archive_read_from_members(archive *a, err *(*read)(archive *one, void *argument, sink out),
                               void *argument, sink out)
{
    if (!united_of(a))
        return read(a, argument, out);
    held_read r = {read, argument};
    err *e = archive_try_members(a, read_into_memory, &r);
    for (size_t at = 0; !e && at < r.content.length; at += MIB) {
        e = sink_write(out, r.content.data + at, MIN(MIB, r.content.length - at));
        e = err_is(e, ERR_NOT_FOUND) ? err_as(ERR_SYSTEM, e) : e;
    }
    buf_free(&r.content);
    return e;
}

err *archive_each_member(archive *a, member_call call, void *argument)
{
    const united *u = united_of(a);
    if (!u)
        return call(a, argument);
    bool any_answered = false;
    for (int round = 0; round < 2 && !any_answered; round++)
        for (size_t i = 0; i < u->count; i++) {
            bool answered = false;
            TRY(ask(a, i, call, argument, &answered));
            any_answered |= answered;
        }
    return any_answered ? NULL : err_new(ERR_TRANSIENT, "none of the archives answers");
}

static member *member_of(united *u, const archive *handle)
{
    for (member *m = u->members; m < u->members + u->count; m++)
        if (handle->main == m->patient.main || handle->main == m->quick.main)
            return m;
    return NULL;
}

archive *archive_member_home(archive *a, archive *handle)
{
    united *u = united_of(a);
    return u ? member_branch(u, &member_of(u, handle)->patient, handle->branch_name) : handle;
}

size_t archive_rank(const archive *home)
{
    const mirror *described = home->main->mirrors.opened_as;
    archive *first = archive_first(home->main);
    size_t rank = 0;
    pthread_mutex_lock(&first->mirrors.lock);
    for (size_t i = 0; i < first->mirrors.met.count; i++)
        rank = first->mirrors.met.items[i] == described ? i + 1 : rank;
    pthread_mutex_unlock(&first->mirrors.lock);
    return rank;
}

static bool is_mirror_proper(const archive *home)
{
    return home->main->mirrors.opened_as && !mirror_is_failover(home->main->mirrors.opened_as);
}

bool archives_share_chains(const archive *home, const archive *other)
{
    return home == other || (home && other && archive_first(home->main) == archive_first(other->main) &&
                             text_equal(home->branch_name, other->branch_name) && !is_mirror_proper(home) &&
                             !is_mirror_proper(other));
}

bool archive_note_failure(archive *a, const archive *home, const err *e)
{
    united *u = united_of(a);
    member *m = u ? member_of(u, home) : NULL;
    return m && failure_is_outage(e) &&
           member_fall_silent(u, m, err_new(ERR_TRANSIENT, "%s", err_message(e)));
}

void archive_pass_over(archive *a, const archive *home)
{
    member_of(united_of(a), home)->is_passed_over = true;
}

bool archive_is_passed_over(archive *a, const archive *home)
{
    return united_of(a) && member_of(united_of(a), home)->is_passed_over;
}
