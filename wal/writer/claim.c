#include "wal/writer/claim.h"

#include "archive/marker.h"
#include "archive/mirror_record.h"
#include "archive/policy.h"
#include "archive/presence.h"
#include "archive/united.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "wal/timeline/heads.h"
#include "wal/timeline/skipped.h"

#define ALIVE_HINT                                                                                           \
    "stop that server first, or give wal-c --replace-primary; `restore --as-copy` or `--standby` runs "      \
    "beside it"
/* Longer than a rival takes from seeing a number free to writing it. */
#define SETTLING_SECONDS 1
/* More terms than the first archive can have that a mirror lacks. */
#define TERMS_SKIPPED 1000

claim claim_new(const timeline_tree *tree, const term_book *book, timeline_id followed)
{
    claim c = {.token = random64() | 1, .after = term_book_last_number(book), .followed = followed};
    heads_of_tree(tree, &c.heads);
    return c;
}

void claim_free(claim *c)
{
    VEC_FREE(&c->heads);
}

static bool reaches_place(const mirror_set *reached, const char *place)
{
    for (size_t i = 0; i < reached->count; i++) {
        archive *other = NULL;
        if (text_equal(mirror_place(reached->items[i]), place) ||
            (err_succeeded(mirror_open(reached->items[i], &other)) &&
             text_equal(archive_settings(other)->store.location, place)))
            return true;
    }
    return false;
}

static err *excuse_or_refuse(const archive *first, const char *name, claim *c)
{
    if (archive_excuses(first, name)) {
        c->is_partial = true;
        return NULL;
    }
    return err_hint(
        err_new(ERR_CONFLICT, "this host's settings leave out the archive %s, which may hold later commits",
                name),
        "leave out --target-storage, and any `mirrors` that differs from the archive's policy; "
        "--without-archive " EVERY_ARCHIVE " goes on, and gives up the commits that only it holds");
}

/* A host's own list outranks the policy's, but the last primary may have gone by the policy. */
static err *check_none_is_hidden(archive *first, claim *c)
{
    AUTO_POLICY policy_in_force policy = {0};
    AUTO_NAMED_PLACES named_places places = {0}, addresses = {0};
    const mirror_settings *settings = &archive_settings(first)->mirrors;
    mirror_set reached;
    if (settings->is_alone && settings->failover_count > 0)
        TRY(excuse_or_refuse(first, settings->failover[0].name, c));
    if (!settings->is_alone && !archive_settings(first)->policy.own[POLICY_MIRRORS])
        return NULL;
    TRY(archive_policy(first, &policy));
    TRY(archive_mirrors_known(first, &reached));
    err_free(named_places_parse(policy_stored_text(policy.record, POLICY_MIRRORS), &places));
    err_free(named_places_parse(policy_stored_text(policy.record, POLICY_MIRROR_ADDRESSES), &addresses));
    VEC_EACH (p, &places) {
        const named_place *address = named_places_find(&addresses, p->name);
        if (!reaches_place(&reached, p->place) && !(address && reaches_place(&reached, address->place)))
            TRY(excuse_or_refuse(first, p->name, c));
    }
    return NULL;
}

err *claim_check_archive(archive *a, claim *c)
{
    AUTO_FREE char *first = NULL;
    if (archive_decider(a) != archive_plain(a))
        return NULL;
    TRY(check_none_is_hidden(archive_main(archive_plain(a)), c));
    TRY(err_ignore(ERR_DENIED, archive_mirror_of(archive_main(archive_plain(a)), &first)));
    c->lacks_first = first != NULL;
    if (!first || archive_excuses(a, FIRST_ARCHIVE_NAME))
        return NULL;
    return err_hint(
        err_new(ERR_CONFLICT,
                "%s is a mirror of %s, which may hold later commits and decides who is the primary",
                archive_location(archive_main(a)), first),
        "name that one with --archive; if it will not be back in time, --without-archive " FIRST_ARCHIVE_NAME
        " goes on, leaves out the commits that only it holds, and cannot ask "
        "whether the last primary is alive");
}

static timeline_id newest_known(const claim *c)
{
    return MAX(c->heads.count ? VEC_LAST(&c->heads)->timeline : 1, c->followed);
}

/* A mirror that was opened by itself does not know its rank, and counts as the only one. */
static timeline_id choose_distant_timeline(archive *a, const claim *c)
{
    mirror_set mirrors;
    size_t rank = c->lacks_first;
    err_free(archive_mirrors_known(archive_plain(a), &mirrors));
    for (size_t i = 0; i < mirrors.count; i++)
        rank =
            text_equal(mirror_name(mirrors.items[i]), archive_mirror_name(archive_decider(a))) ? i + 1 : rank;
    return skipped_next_timeline(newest_known(c), rank, 1 + MAX(mirrors.count, 1));
}

void claim_note_left_out(archive *a, claim *c)
{
    AUTO_FREE char *names = archive_left_out(a);
    c->lacks_first |= archive_decider(a) != archive_plain(a);
    if (c->next || (!names && !c->lacks_first && !c->is_partial))
        return;
    c->is_partial = true;
    c->next = choose_distant_timeline(a, c);
    log_warning("going without %s%s: commits that only it holds are left out, and show as a split once it is "
                "back; it may know later timelines too, so the new one is number %u",
                names || c->lacks_first ? "the archive " : "an archive",
                names            ? names
                : c->lacks_first ? FIRST_ARCHIVE_NAME
                                 : "",
                c->next);
    if (c->lacks_first)
        log_warning(
            "without the first archive, nobody can ask whether the last primary is alive, so make sure "
            "that it is stopped");
}

timeline_id claim_next_timeline(const claim *c)
{
    return c->next ? c->next : newest_known(c) + 1;
}

err *claim_skip_timelines(const claim *c, const char *data_directory)
{
    return skipped_write(data_directory, newest_known(c) + 1, claim_next_timeline(c));
}

/*
 * Fails if another server has taken a term since the claim was made. A term that only records a timeline
 * which the claim already knew does not count: if that primary is alive, it answers the question.
 */
static err *refuse_rivals(const term_book *book, const claim *c)
{
    VEC_EACH (t, &book->terms) {
        if (t->number <= c->after || t->token == c->token || term_is_old_news(t, newest_known(c)))
            continue;
        AUTO_FREE char *place = server_place_describe(&t->server);
        return err_hint(
            t->origin == TERM_RESOLVED
                ? err_new(ERR_CONFLICT, "timeline %u was chosen as the cluster's meanwhile", t->timeline)
                : err_new(ERR_CONFLICT, "a server on %s has become the cluster meanwhile", place),
            "use that one; if it has been lost too, restore again, with --delta to keep these files");
    }
    return NULL;
}

static err *ask(archive *a, const term_book *book, const presences *all, claim *c)
{
    AUTO_PRESENCES presences running = {0}, alive = {0};
    presences_select_running(all, book, c->followed, &running);
    if (c->has_asked && presences_digest(&running) == c->silent)
        return NULL;
    if (running.count > 0)
        log_info("asking whether the last primary is alive, for up to %s",
                 format_duration(ANSWER_SECONDS).text);
    err *e = question_ask(a, AWAIT_FIRST_ANSWER, &running, &alive);
    if (err_is(e, ERR_DENIED) || err_is_full(e))
        log_info("--replace-primary goes on without asking, if you know that the primary is gone");
    TRY(err_wrap(e, "ask whether the last primary is alive"));
    if (alive.count > 0) {
        AUTO_FREE char *place = server_place_describe(&alive.items[0].server);
        return err_hint(err_new(ERR_CONFLICT,
                                "the primary of timeline %u is alive, on %s, so there would be two",
                                alive.items[0].timeline, place),
                        ALIVE_HINT);
    }
    c->has_asked = true;
    c->silent = presences_digest(&running);
    return NULL;
}

/* All that can oppose a claim. The checks run in parallel, since a server may be waiting. */
typedef struct {
    archive *archive;
    claim *claim;
    bool checks_new_wal, is_about_to_take;
    term_book book;
    presences primaries;
    err *new_wal;
} opposition_check;

/* Knowing that the store refuses overwrites spares the wait for a rival's write to land. */
static err *probe_store(void *argument)
{
    const opposition_check *s = argument;
    cluster_identity owner;
    TRY(archive_owner(s->archive, &owner));
    if (s->is_about_to_take)
        log_and_free(LOG_DEBUG, marker_probe_store(archive_store(archive_main(archive_decider(s->archive)))));
    return NULL;
}

static bool must_ask(const claim *c)
{
    return !c->replaces && !c->is_taken;
}

static err *load_terms(void *argument)
{
    opposition_check *s = argument;
    return term_book_load(s->archive, &s->book);
}

static err *load_primaries(void *argument)
{
    opposition_check *s = argument;
    return presences_load(archive_decider(s->archive), &s->primaries);
}

/* A term whose primary is too new to be among the presences is asked about all the same. */
static err *check_terms_and_ask(void *argument)
{
    opposition_check *s = argument;
    claim *c = s->claim;
    TRY(RUN_TOGETHER(s, load_terms, must_ask(c) ? load_primaries : NULL));
    VEC_EACH (t, &s->book.terms)
        c->is_taken |= t->token == c->token;
    TRY(refuse_rivals(&s->book, c));
    return must_ask(c) ? ask(archive_decider(s->archive), &s->book, &s->primaries, c) : NULL;
}

static err *check_new_wal(void *argument)
{
    opposition_check *s = argument;
    const claim *c = s->claim;
    if (s->checks_new_wal)
        s->new_wal = c->checks_heads ? heads_check(s->archive, &c->heads, c->followed)
                                     : heads_check_no_newer(s->archive, newest_known(c));
    return NULL;
}

/*
 * A term or an answer names the other server, so it is reported in preference to new WAL. Free `book` in any
 * case.
 */
static err *check_unopposed(archive *a, claim *c, bool takes, term_book *book)
{
    /*
     * Once we hold the term, a primary that was asked and stayed silent is fenced, so its new WAL is no
     * obstacle. A primary that could not be asked has had no chance to object, so its new WAL still is.
     */
    opposition_check s = {a, c, !c->replaces && !(c->is_taken && c->silent), takes && !c->is_taken};
    err *e = RUN_TOGETHER(&s, check_terms_and_ask, check_new_wal, probe_store);
    *book = s.book;
    presences_free(&s.primaries);
    if (err_is(s.new_wal, ERR_CONFLICT))
        s.new_wal = err_hint(s.new_wal, ALIVE_HINT "; a restore must then be run again, with --delta");
    return err_first(e, s.new_wal);
}

err *claim_ask(archive *a, claim *c)
{
    AUTO_TERM_BOOK term_book book = {0};
    return check_unopposed(a, c, false, &book);
}

/*
 * Sets `*try_again` if the number may have gone to another term. The next round finds out whether that is a
 * rival's.
 */
static err *try_taking(archive *a, claim *c, term *wanted, bool *try_again)
{
    AUTO_TERM_BOOK term_book book = {0};
    *try_again = false;
    TRY(check_unopposed(a, c, true, &book));
    bool holds = false;
    VEC_EACH (t, &book.terms)
        holds = t->token == c->token ? t->timeline == wanted->timeline : holds;
    if (holds)
        return NULL;
    wanted->number = term_book_last_number(&book) + 1;
    wanted->began = clock_now();
    err *e = term_take(archive_decider(a), wanted);
    *try_again = err_is(e, ERR_CONFLICT);
    /* On a store that allows overwrites, only a later reading shows who got the number. */
    if (!e && !store_refuses_overwrites(archive_store(archive_decider(a)))) {
        *try_again = true;
        return cancel_sleep(SETTLING_SECONDS);
    }
    if (!err_is(e, ERR_DENIED) && !err_is_full(e))
        return err_wrap(err_ignore(ERR_CONFLICT, e), "take the next term");
    log_and_free(LOG_WARNING, err_wrap(e, "going on with no term, so nothing stops an earlier primary or "
                                          "another restore"));
    return NULL;
}

/*
 * A first archive that was left out may hold another term of the same number, which would hide this one. So
 * the term is taken once more, under a number that the first archive cannot have reached.
 */
static err *tell_other_archives(archive *a, const claim *c, term *wanted)
{
    AUTO_TERM_BOOK term_book book = {0};
    size_t own = 0;
    TRY(term_book_load(a, &book));
    VEC_EACH (t, &book.terms) {
        own += t->token == c->token && t->timeline == wanted->timeline;
        TRY(t->token == c->token ? term_spread(a, t->number) : NULL);
    }
    if (own != 1 || !c->lacks_first)
        return NULL;
    wanted->number = term_book_last_number(&book) + TERMS_SKIPPED;
    wanted->began = clock_now();
    TRY(term_take(archive_decider(a), wanted));
    return term_spread(a, wanted->number);
}

err *claim_take(archive *a, claim *c, const char *data_directory, timeline_id next, bool is_watched)
{
    claim_note_left_out(a, c);
    term wanted = {.origin = c->replaces ? TERM_REPLACED : TERM_VACANT,
                   .timeline = MAX(next, c->next),
                   .newest = newest_known(c),
                   .server = server_place_here(data_directory),
                   .token = c->token,
                   .beside = c->is_partial ? c->followed : 0,
                   .is_watched = is_watched,
                   .heads = c->heads};
    err *e = NULL;
    for (bool try_again = true; !e && try_again;)
        e = err_first(cancel_check(), try_taking(a, c, &wanted, &try_again));
    if (!e && (archive_is_united(a) || c->lacks_first))
        e = err_wrap(tell_other_archives(a, c, &wanted), "take the term in every archive");
    c->is_taken |= !e;
    server_place_free(&wanted.server);
    return e;
}

static char *claim_path(const char *data_directory)
{
    return str_format("%s/pg_wal/" CLAIM_FILE, data_directory);
}

err *claim_save(const char *data_directory, const claim *c)
{
    AUTO_FREE char *path = claim_path(data_directory);
    if (!c)
        return path_remove_all(path);
    AUTO_JSON json_t *record =
        json_pack("{so so so so sb sb ss sb so sb sb sb}", "token", json_u64(c->token), "after",
                  json_u64(c->after), "followed", json_u64(c->followed), "heads",
                  timeline_heads_json(&c->heads), "replaces", c->replaces, "checks_heads", c->checks_heads,
                  "take_at", c->take_at.text, "has_asked", c->has_asked, "silent", json_u64(c->silent),
                  "is_taken", c->is_taken, "is_partial", c->is_partial, "lacks_first", c->lacks_first);
    json_object_set_new(record, "next", json_u64(c->next));
    AUTO_BUF buf text = {0};
    json_print(record, 2, &text);
    return file_replace(path, text.data, text.length);
}

static err *decode(const buf *text, claim *out)
{
    AUTO_JSON json_t *record = NULL;
    uint64_t followed = 0, next = 0;
    TRY(json_parse(text, &record));
    const char *take_at = json_member_text(record, "take_at");
    if (!take_at || !json_member_u64(record, "token", &out->token) ||
        !json_member_u64(record, "after", &out->after) || !json_member_u64(record, "followed", &followed) ||
        !json_member_u64(record, "silent", &out->silent))
        return err_new(ERR_CORRUPT, "a field is missing");
    out->followed = (timeline_id)followed;
    json_member_u64(record, "next", &next);
    out->next = (timeline_id)next;
    out->take_at = label_of("%s", take_at);
    out->replaces = json_is_true(json_object_get(record, "replaces"));
    out->checks_heads = json_is_true(json_object_get(record, "checks_heads"));
    out->has_asked = json_is_true(json_object_get(record, "has_asked"));
    out->is_partial = json_is_true(json_object_get(record, "is_partial"));
    out->lacks_first = json_is_true(json_object_get(record, "lacks_first"));
    out->is_taken = json_is_true(json_object_get(record, "is_taken"));
    return timeline_heads_parse(json_object_get(record, "heads"), &out->heads);
}

err *claim_load(const char *data_directory, claim *out)
{
    AUTO_FREE char *path = claim_path(data_directory);
    AUTO_BUF buf text = {0};
    *out = (claim){0};
    TRY(file_read_all(path, &text));
    return err_hint(err_wrap(decode(&text, out), "\"%s\"", path), "restore again, with --delta");
}
