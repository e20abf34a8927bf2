#include "upkeep/mirror/branches.h"

#include "archive/fan_out.h"
#include "base/log.h"
#include "base/text.h"
#include "recovery/branch_server/expiry.h"

static err *has_record(archive *main, const char *name, bool *exists)
{
    branch_record record;
    err *e = branch_record_get(archive_store(main), name, &record);
    *exists = !e;
    branch_record_free(&record);
    return err_ignore(ERR_NOT_FOUND, e);
}

err *mirror_delete_branch(mirror *m, const branch_deletion *request, deletion_totals *out, bool *had_it)
{
    AUTO_FREE char *folder = str_format(BRANCH_FOLDER "%s/", request->name);
    AUTO_LISTING store_listing any = {0};
    archive *other = NULL;
    *had_it = false;
    TRY(mirror_reach(m, &other));
    TRY(has_record(other, request->name, had_it));
    TRY(store_list(archive_store(other), &(store_query){.prefix = folder, .limit = 1}, &any));
    *had_it |= any.count > 0;
    return *had_it ? branch_delete(other, request, out) : NULL;
}

static int compare_newest_first(const void *a, const void *b)
{
    return COMPARE(((const branch_record *)b)->created, ((const branch_record *)a)->created);
}

err *mirror_expire_branches(archive *other)
{
    AUTO_BRANCH_RECORDS branch_records all = {0};
    TRY(branch_records_list(archive_store(other), &all));
    VEC_SORT(&all, compare_newest_first);
    VEC_EACH (record, &all) {
        bool lives_on = true;
        TRY(branch_is_past_its_time(record) ? has_record(archive_first(other), record->name, &lives_on)
                                            : NULL);
        if (lives_on)
            continue;
        branch_deletion deletion = {record->name, .confirm = true, .force = true, .created = record->created};
        TRY(branch_delete(other, &deletion, &(deletion_totals){0}));
        log_info("deleted branch %s from %s", record->name, archive_location(other));
    }
    return NULL;
}
