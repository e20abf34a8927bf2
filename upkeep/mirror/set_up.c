#include "upkeep/mirror/set_up.h"

#include <inttypes.h>
#include <string.h>

#include "archive/mirror_record.h"
#include "archive/outages.h"
#include "archive/policy.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "upkeep/copy/terms.h"

#define OTHER_PLACE_HINT                                                                                     \
    "give the mirror a place of its own with --mirrors, or do without it with --mirrors none"

static bool lies_in(const archive *a, const archive *outer)
{
    AUTO_FREE char *folder = str_format("%s/", store_identity(archive_store(outer)));
    return archive_directory(outer) ? archive_lies_in(a, archive_directory(outer))
                                    : text_starts_with(store_identity(archive_store(a)), folder);
}

static err *same_archive(const archive *b)
{
    return err_hint(err_new(ERR_INVALID, "it is the archive %s under another name", archive_location(b)),
                    OTHER_PLACE_HINT);
}

/* Addresses cannot show that two names lead to one place, so an object is put in one and looked for in the
 * other. */
static err *refuse_same_place(archive *a, archive *const *earlier, size_t count)
{
    label key = label_of(OWN_FOLDER "check-%016" PRIx64, random64());
    TRY(store_create_bytes(archive_store(a), key.text, key.text, strlen(key.text)));
    err *e = NULL;
    for (size_t i = 0; i < count && !e; i++) {
        bool is_there = false;
        e = store_exists(archive_store(earlier[i]), key.text, &is_there);
        if (!e && is_there)
            e = same_archive(earlier[i]);
    }
    log_and_free(LOG_DEBUG, store_remove_one(archive_store(a), key.text));
    return e;
}

static err *refuse_nesting(const archive *a, archive *const *earlier, size_t count,
                           const char *data_directory)
{
    if (data_directory && archive_lies_in(a, data_directory))
        return err_hint(err_new(ERR_INVALID, "it lies inside the data directory"), OTHER_PLACE_HINT);
    for (size_t i = 0; i < count; i++) {
        bool is_inside = lies_in(a, earlier[i]), is_around = lies_in(earlier[i], a);
        if (is_inside && is_around)
            return same_archive(earlier[i]);
        if (is_inside || is_around)
            return err_hint(
                err_new(ERR_INVALID, "it and %s lie one inside the other", archive_location(earlier[i])),
                OTHER_PLACE_HINT);
    }
    return NULL;
}

static err *refuse_other_cluster(archive *a, cluster_identity cluster)
{
    cluster_identity owner = {0};
    TRY(err_ignore(ERR_INVALID, archive_owner(a, &owner)));
    err *e = archive_check_owner(a, owner, cluster);
    return e ? err_first(err_hint(err_new(ERR_INVALID, "%s", err_message(e)), OTHER_PLACE_HINT), e) : NULL;
}

/* `earlier` begins with the first archive. */
static err *claim(archive *a, archive *const *earlier, size_t count, const char *data_directory)
{
    cluster_identity cluster;
    TRY(archive_owner(earlier[0], &cluster));
    if (!cluster.system_id || !cluster.segment_size)
        return err_hint(err_new(ERR_INVALID, "the cluster of %s is not known", archive_location(earlier[0])),
                        "name the mirror to `wal-c init`");
    TRY(refuse_nesting(a, earlier, count, data_directory));
    TRY(archive_directory(a) ? dir_create_all(archive_directory(a)) : NULL);
    TRY(refuse_other_cluster(a, cluster));
    TRY(refuse_same_place(a, earlier, count));
    return archive_claim_afresh(a, cluster);
}

/* `archive_mirrors` passes such a one by, for the sake of commands that are pointed at a mirror. */
static err *refuse_own_address(archive *first)
{
    AUTO_NAMED_PLACES named_places places = {0};
    TRY(named_places_parse(archive_settings(first)->policy.own[POLICY_MIRRORS], &places));
    VEC_EACH (p, &places)
        if (text_equal(p->place, archive_settings(first)->store.location))
            return err_hint(err_new(ERR_INVALID, "the mirror %s is the archive itself", p->name),
                            OTHER_PLACE_HINT);
    return NULL;
}

err *mirrors_prepare(archive *first, const char *data_directory)
{
    mirror_set mirrors;
    archive *earlier[1 + COUNT_OF(mirrors.items)] = {first};
    size_t count = 1;
    TRY(refuse_own_address(first));
    TRY(archive_mirrors(first, &mirrors));
    for (size_t i = 0; i < mirrors.count; i++) {
        mirror *m = mirrors.items[i];
        if (mirror_is_failover(m))
            continue;
        TRY(err_hint(mirror_open(m, &earlier[count]), "correct it, or name others with --mirrors"));
        TRY(err_wrap(claim(earlier[count], earlier, count, data_directory), "the mirror %s", mirror_name(m)));
        count++;
    }
    return NULL;
}

static void put_place(named_places *places, const char *name, const char *place)
{
    VEC_EACH (p, places) {
        if (text_equal(p->name, name)) {
            str_replace(&p->place, str_copy(place));
            return;
        }
    }
    VEC_PUSH(places, (named_place){str_copy(name), str_copy(place)});
}

static void add_change(json_t *changes, const json_t *record, policy_entry entry, const named_places *places)
{
    AUTO_FREE char *text = places->count > 0 ? named_places_text(places) : NULL;
    const char *stored = policy_stored_text(record, entry);
    if (!text_equal(text, text_equal(stored, NO_MIRRORS) ? NULL : stored))
        json_object_set_new(changes, policy_entry_name(entry), json_text(text));
}

static bool names_place(const named_places *places, const char *place)
{
    VEC_EACH (p, places)
        if (text_equal(p->place, place))
            return true;
    return false;
}

/* Adds those that only this host names. Other hosts may rely on those that it does not name. */
static err *complete_policy(archive *first, const mirror_set *mirrors)
{
    AUTO_POLICY policy_in_force policy = {0};
    AUTO_NAMED_PLACES named_places places = {0}, known = {0}, addresses = {0}, checked = {0};
    AUTO_JSON json_t *changes = json_object();
    TRY(archive_policy_afresh(first, &policy));
    TRY(named_places_parse(policy_stored_text(policy.record, POLICY_MIRRORS), &places));
    err_free(named_places_parse(policy_stored_text(policy.record, POLICY_MIRROR_ADDRESSES), &known));
    VEC_EACH (p, &known)
        if (named_places_find(&places, p->name))
            put_place(&addresses, p->name, p->place);
    for (size_t i = 0; i < mirrors->count; i++) {
        mirror *m = mirrors->items[i];
        archive *a = NULL;
        if (mirror_is_failover(m))
            continue;
        TRY(mirror_open(m, &a));
        const named_place *stored = named_places_find(&places, mirror_name(m));
        if (stored ? !text_equal(stored->place, mirror_place(m)) : names_place(&places, mirror_place(m)))
            return err_hint(
                err_new(ERR_CONFLICT, "this host and the archive's policy disagree on the mirror %s",
                        mirror_name(m)),
                "store this host's with `wal-c policy --mirrors`, or take `mirrors` out of its settings");
        if (!stored)
            put_place(&places, mirror_name(m), mirror_place(m));
        if (place_is_settings_file(mirror_place(m)))
            put_place(&addresses, mirror_name(m), archive_settings(a)->store.location);
    }
    add_change(changes, policy.record, POLICY_MIRRORS, &places);
    add_change(changes, policy.record, POLICY_MIRROR_ADDRESSES, &addresses);
    TRY(named_places_parse(json_member_text(changes, policy_entry_name(POLICY_MIRRORS)), &checked));
    return json_object_size(changes) > 0 ? archive_change_policy(first, changes) : NULL;
}

/*
 * A mirror begins with the first archive's policy, and from then on has its own. If it was the first archive
 * once, it must forget the mirrors that it had.
 */
static err *give_policy(archive *first, archive *a)
{
    AUTO_POLICY policy_in_force source = {0}, present = {0};
    TRY(archive_policy(first, &source));
    TRY(archive_policy(a, &present));
    AUTO_JSON json_t *changes =
        present.record ? json_object()
                       : policy_to_pass_on(source.record, archive_settings(first), archive_settings(a));
    EACH_POLICY_ENTRY (entry)
        if (policy_entry_is_about_mirrors(entry) && policy_stored_text(present.record, entry))
            json_object_set_new(changes, policy_entry_name(entry), json_null());
    if (!store_abilities_of(archive_store(a))->has_locks &&
        json_object_del(changes, policy_entry_name(POLICY_LOCK_PERIOD)) == 0)
        log_warning("nothing in the mirror %s can be locked", archive_mirror_name(a));
    return json_object_size(changes) > 0 ? archive_change_policy(a, changes) : NULL;
}

/* Otherwise a primary that has been replaced could have commits acknowledged by the new mirror. */
static err *give_terms(archive *first, archive *a)
{
    AUTO_LISTING store_listing terms = {0};
    copy_totals totals = COPY_TOTALS_NONE;
    TRY(terms_list_lasting(first, &terms));
    err *e = terms_copy(&(copy_pair){first, a, &totals}, &terms);
    copy_totals_free(&totals);
    return e;
}

static err *confirm(archive *first, mirror *m)
{
    archive *a = NULL;
    AUTO_FREE char *recorded = NULL;
    TRY(mirror_open(m, &a));
    TRY(give_policy(first, a));
    TRY(archive_mirror_of(a, &recorded));
    if (text_equal(recorded, archive_location(first)))
        return NULL;
    TRY(give_terms(first, a));
    TRY(mirror_record_put(a));
    archive_note_difference(first);
    log_info("%s is a mirror of %s now", archive_location(a), archive_location(first));
    return NULL;
}

err *mirrors_confirm(archive *first)
{
    mirror_set mirrors;
    AUTO_FREE char *former = NULL;
    TRY(archive_mirrors(first, &mirrors));
    TRY(complete_policy(first, &mirrors));
    for (size_t i = 0; i < mirrors.count; i++)
        if (!mirror_is_failover(mirrors.items[i]))
            TRY(err_wrap(confirm(first, mirrors.items[i]), "the mirror %s", mirror_name(mirrors.items[i])));
    TRY(archive_mirror_of(first, &former));
    if (former)
        log_info("%s is no longer a mirror of %s", archive_location(first), former);
    return former ? mirror_record_remove(first) : NULL;
}

err *mirror_set_up_if_own(archive *first, mirror *m, bool *is_set_up)
{
    AUTO_POLICY policy_in_force policy = {0};
    AUTO_NAMED_PLACES named_places stored = {0};
    archive *a = NULL;
    bool may_begin = true;
    *is_set_up = false;
    if (archive_branch_name(first) || mirror_is_failover(m) ||
        !archive_settings(first)->policy.own[POLICY_MIRRORS])
        return NULL;
    TRY(mirror_open(m, &a));
    TRY(archive_policy_afresh(first, &policy));
    TRY(named_places_parse(policy_stored_text(policy.record, POLICY_MIRRORS), &stored));
    TRY(names_place(&stored, mirror_place(m)) ? archive_is_established(a, &may_begin) : NULL);
    if (!may_begin)
        return NULL;
    TRY(claim(a, &first, 1, NULL));
    TRY(complete_policy(first, &(mirror_set){{m}, 1}));
    *is_set_up = true;
    return confirm(first, m);
}
