#include "upkeep/health/key_check.h"

#include "archive/wal_notes.h"
#include "wal/timeline/timelines.h"

#define EXPIRY_NOTICE_SECONDS ((int64_t)30 * 24 * 3600)

static err *copy_history(archive *a, timeline_id id)
{
    AUTO_BUF buf text = {0};
    TRY(wal_object_read(a, history_name(id).text, collector_sink(&(collector){&text, SIZE_MAX})));
    return wal_note_copy_history(a, id, &text);
}

static err *copy_histories(archive *a)
{
    AUTO_TIMELINE_TREE timeline_tree tree = {0};
    cluster_identity owner;
    /* There may be no archive yet. */
    if (!err_succeeded(archive_owner(a, &owner)))
        return NULL;
    TRY(timeline_tree_load(a, TIMELINES_ONLY, &tree));
    VEC_EACH (t, &tree.timelines)
        TRY(t->has_history_file && !archive_inherits(a, t->id) ? copy_history(a, t->id) : NULL);
    return NULL;
}

static err *warn_of_expiry(int64_t expires)
{
    if (!expires || expires - clock_now() / MICROS_PER_SECOND > EXPIRY_NOTICE_SECONDS)
        return NULL;
    return err_hint(
        err_new(ERR_INVALID, "the OpenPGP key is valid only until %s",
                format_instant_as(expires * MICROS_PER_SECOND, "%F").text),
        "wal-c goes on encrypting to it, but WAL-G does not; extend it with `gpg --quick-set-expire`");
}

err *key_check(archive *a, key_report *out)
{
    const cipher_key *key = keyring_writer(archive_keys(a));
    writer_abilities can;
    *out = (key_report){0};
    if (!key)
        return NULL;
    TRY(keyring_try_writer(archive_keys(a), &can));
    out->finding =
        str_format("%s; %s", cipher_name(key->kind),
                   key->kind == CIPHER_KMS ? "nothing can be restored once its key is deleted"
                   : can.reads_own         ? "nothing can be restored without a copy of the key"
                   : can.reads_indexes
                       ? "this host reads only the indexes, so verify and restore where the secret key is"
                       : "this host cannot read its archive, so verify and restore where the secret key is; "
                         "incrementals take --local-key-path");
    out->warning = warn_of_expiry(can.expires);
    if (key->kind == CIPHER_OPENPGP && can.reads_own)
        out->warning =
            err_first(out->warning, err_wrap(copy_histories(a),
                                             "copy the history files for hosts with only the public key"));
    return NULL;
}
