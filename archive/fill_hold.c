/*
 * The record lies among the readers' leases, and has their members too. So the credentials of a reader may
 * write it, and a wal-c that knows no fill holds takes it for a restore that runs for a year, and keeps more
 * than it must.
 *
 * It goes into the archive that has the backup. A branch's user may be allowed to write only in the branch,
 * and then it goes there. Whoever lists an archive's holds therefore looks into its branches as well.
 */
#include "archive/fill_hold.h"

#include <inttypes.h>
#include <string.h>

#include "archive/lease_record.h"
#include "archive/record.h"
#include "archive/state.h"
#include "base/text.h"

#define ID_DIGITS 16
#define KEY_SUFFIX ".json"

label fill_hold_name(uint64_t id)
{
    return label_of("%0*" PRIx64, ID_DIGITS, id);
}

static char *key_of(uint64_t id)
{
    return str_format(FILL_HOLD_PREFIX "%s" KEY_SUFFIX, fill_hold_name(id).text);
}

err *fill_hold_put(archive *a, archive *home, const char *backup, uint64_t id, const char *data_directory,
                   bool is_thin)
{
    AUTO_FREE char *key = key_of(id);
    AUTO_JSON json_t *record = json_pack(
        "{so so so sb ss si ss}", "backup", json_text(backup), "home", json_text(home->branch_name), "branch",
        json_text(a->branch_name), "thin", is_thin, "job", "reads", "seconds", LONGEST_LEASE_SECONDS,
        "expires", format_instant(clock_now() + LONGEST_LEASE_SECONDS * MICROS_PER_SECOND).text);
    server_place place = server_place_here(data_directory);
    server_place_put(&place, record);
    server_place_free(&place);
    err *e = record_replace(home->store, key, record, RECORD_COMPACT);
    if (err_is(e, ERR_DENIED) && a != home) {
        err_free(e);
        e = record_replace(a->store, key, record, RECORD_COMPACT);
    }
    if (err_is(e, ERR_DENIED))
        e = err_first(err_hint(err_new(ERR_DENIED, "%s", err_message(e)),
                               "allow writing and deleting " HOLD_PREFIX "*, or run `wal-c backup-mark %s`",
                               backup),
                      e);
    return err_wrap(e, "protect backup %s from expiry", backup);
}

static err *remove_from(store *s, uint64_t id)
{
    AUTO_FREE char *key = key_of(id);
    bool exists = true;
    err *e = store_remove_one(s, key);
    if (err_is(e, ERR_DENIED))
        err_free(store_exists(s, key, &exists));
    return err_wrap(err_ignore_if(!exists, e), "give up hold %s", fill_hold_name(id).text);
}

err *fill_hold_remove(archive *a, archive *home, uint64_t id)
{
    err *e = remove_from(home->store, id);
    return a == home ? e : err_first(e, remove_from(a->store, id));
}

err *fill_hold_give_up(archive *a, const fill_hold *held)
{
    if (!held->stored_in)
        return remove_from(a->main->store, held->id);
    archive *branch = archive_open_branch(a->main, held->stored_in);
    err *e = remove_from(branch->store, held->id);
    archive_close(branch);
    return e;
}

static void fill_hold_free(fill_hold *held)
{
    free(held->backup);
    free(held->home);
    free(held->branch);
    free(held->stored_in);
    server_place_free(&held->place);
}

void fill_holds_free(fill_holds *holds)
{
    VEC_EACH (held, holds)
        fill_hold_free(held);
    VEC_FREE(holds);
}

static err *load(archive *a, const store_object *listed, fill_holds *out)
{
    const char *digits = listed->key + strlen(FILL_HOLD_PREFIX);
    if (strspn(digits, "0123456789abcdef") != ID_DIGITS || !text_equal(digits + ID_DIGITS, KEY_SUFFIX))
        return NULL;
    AUTO_JSON json_t *record = NULL;
    err *e = err_ignore(ERR_CORRUPT, record_get_fresh(a->store, listed->key, MIB, &record));
    if (e)
        return err_ignore(ERR_NOT_FOUND, e);
    fill_hold held = {.id = strtoull(digits, NULL, 16),
                      .backup = lease_record_backup(record, "backup"),
                      .stored_in = str_copy(a->branch_name),
                      .place = server_place_get(record),
                      .is_thin = json_is_true(json_object_get(record, "thin")),
                      .last_seen = listed->modified};
    held.home = str_copy(held.backup ? json_member_text(record, "home") : a->branch_name);
    held.branch = str_copy(held.backup ? json_member_text(record, "branch") : a->branch_name);
    VEC_PUSH(out, held);
    return NULL;
}

/* The holds whose records are in one archive. */
typedef struct {
    const char *branch; /* NULL for the main archive */
    bool is_ancestor;   /* of the archive that was asked about */
    fill_holds holds;
} shelf;

static err *load_shelf(void *main, size_t index, void *shelves)
{
    shelf *s = (shelf *)shelves + index;
    archive *a = s->branch ? archive_open_branch(main, s->branch) : main;
    AUTO_LISTING store_listing listing = {0};
    err *e = store_list(a->store, &(store_query){.prefix = FILL_HOLD_PREFIX}, &listing);
    VEC_EACH (object, &listing)
        e = e ? e : load(a, object, &s->holds);
    if (s->branch)
        archive_close(a);
    return e;
}

/* Whether `name` is `ancestor`, or a branch of it at any depth. NULL names the main archive. */
static bool is_within(const branch_records *branches, const char *name, const char *ancestor)
{
    for (size_t steps = 0; name && !text_equal(name, ancestor) && steps < branches->count; steps++) {
        const char *parent = NULL;
        VEC_EACH (branch, branches)
            parent = text_equal(branch->name, name) ? branch->parent : parent;
        name = parent;
    }
    return !ancestor || text_equal(name, ancestor);
}

err *fill_holds_list_among(archive *a, const branch_records *branches, fill_holds *out)
{
    const char *here = a->branch_name;
    VEC(shelf) shelves = {0};
    VEC_PUSH(&shelves, (shelf){.is_ancestor = here != NULL});
    VEC_EACH (branch, branches)
        if (is_within(branches, branch->name, here))
            VEC_PUSH(&shelves, (shelf){.branch = branch->name});
        else if (is_within(branches, here, branch->name))
            VEC_PUSH(&shelves, (shelf){.branch = branch->name, .is_ancestor = true});
    err *e =
        run_for_each(a->engine->size.download_connections, shelves.items, shelves.count, load_shelf, a->main);
    VEC_EACH (s, &shelves) {
        VEC_EACH (held, &s->holds)
            if (!s->is_ancestor || is_within(branches, held->branch, here))
                VEC_PUSH(out, *held);
            else
                fill_hold_free(held);
        VEC_FREE(&s->holds);
    }
    VEC_FREE(&shelves);
    return err_wrap(e, "list the holds of unfinished directories");
}

err *fill_holds_list(archive *a, fill_holds *out)
{
    AUTO_BRANCH_RECORDS branch_records branches = {0};
    TRY(branch_records_list(a->main->store, &branches));
    return fill_holds_list_among(a, &branches, out);
}

char *fill_hold_describe(const fill_hold *held)
{
    if (!held->backup)
        return str_copy("an unfinished directory");
    AUTO_FREE char *place = server_place_describe(&held->place);
    return str_format("the %s on %s", held->is_thin ? "thin copy" : "instant restore", place);
}

err *fill_hold_advise(err *e, const fill_hold *held)
{
    return err_hint(e,
                    "run `wal-c fill` or `wal-c discard` on that directory; if it is gone for good, run "
                    "`wal-c delete hold %s`",
                    fill_hold_name(held->id).text);
}
