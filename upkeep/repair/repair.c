/*
 * Only the last verification says that the archive is sound, and clears the findings. One damage can hide
 * another, as a sentinel hides its backup's parts, so a repair goes on for as long as it mends something.
 */
#include "upkeep/repair/repair.h"

#include "backup/format/layout.h"
#include "upkeep/repair/backup.h"
#include "upkeep/repair/wal.h"

#define MOST_ROUNDS 4

static err *mend_all(repair *r, const verify_result *found)
{
    AUTO_STRINGS strings done = {0};
    VEC_EACH (item, &found->damage)
        TRY(item->is_backup ? NULL : repair_wal(r, item));
    VEC_EACH (item, &found->damage) {
        const backup_info *backup = catalog_find(&found->model.backups, item->object);
        /* What a branch inherits is mended in its parent. */
        if (!item->is_backup || strings_contain(&done, item->object) ||
            (backup && backup->home != r->archive))
            continue;
        strings_add(&done, str_copy(item->object));
        TRY(repair_backup(r, item->object));
    }
    return NULL;
}

static err *mend_and_verify(repair *r, const verify_request *request, verify_result *out)
{
    TRY(repair_open(r));
    /* Without it, what is stored would be in the clear, or under a key that no reader has. */
    TRY(archive_check_key(r->archive));
    for (int round = 0; round < MOST_ROUNDS && out->damage.count > 0; round++) {
        size_t before = r->mended->count;
        TRY(mend_all(r, out));
        if (r->mended->count == before)
            return NULL;
        verify_result_free(out);
        TRY(archive_verify(r->archive, request, out));
    }
    return NULL;
}

err *archive_repair(archive *a, const verify_request *request, verify_result *out, mended_objects *mended)
{
    repair r = {a, .mended = mended};
    TRY(archive_verify(a, request, out));
    err *e = out->damage.count > 0 ? mend_and_verify(&r, request, out) : NULL;
    VEC_FREE(&r.others);
    return err_wrap(e, "repair");
}
