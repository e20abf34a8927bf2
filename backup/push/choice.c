#include "backup/push/choice.h"

#include "archive/policy.h"
#include "backup/catalog/lineage.h"
#include "backup/catalog/user_data.h"
#include "base/log.h"
#include "base/text.h"

const char *backup_method_name(backup_method method)
{
    static const char *const names[] = {
        [BACKUP_FULL] = "full", [BACKUP_AUTO] = "auto", [BACKUP_SCAN] = "scan", [BACKUP_WAL] = "wal"};
    return names[method];
}

backup_method backup_method_named(const char *name)
{
    for (backup_method method = BACKUP_FULL; method <= BACKUP_WAL; method++)
        if (text_equal(name, backup_method_name(method)))
            return method;
    return BACKUP_BY_POLICY;
}

err *choice_from_wishes(archive *a, const backup_wishes *wishes, backup_choice *out)
{
    *out = (backup_choice){wishes->method};
    if (wishes->parent_name && wishes->parent_user_data)
        return err_new(ERR_INVALID, "give the parent either by name or by user data");
    if (out->method == BACKUP_BY_POLICY && (wishes->parent_name || wishes->parent_user_data))
        out->method = BACKUP_AUTO;
    if (!text_equal(wishes->parent_name, LATEST_BACKUP))
        out->parent.name = str_copy(wishes->parent_name);
    return wishes->parent_user_data ? user_data_find_name(a, wishes->parent_user_data, &out->parent.name)
                                    : NULL;
}

err *choice_check_origin(const backup_choice *choice, const origin *o)
{
    if (o->kind != ORIGIN_STREAM || !choice->parent.name)
        return NULL;
    return err_hint(err_new(ERR_DENIED, "one stream can give only a full backup"), "%s",
                    err_advice(o->access.obstacle));
}

err *choice_apply_policy(backup_choice *choice, archive *a, const origin *o, char **why_full)
{
    AUTO_POLICY policy_in_force policy = {0};
    bool was_behind = false;
    /* The archive's marker can fall behind the policy. Backups run regularly, so they repair that. */
    log_and_free(LOG_WARNING, err_ignore(ERR_CANCELLED, archive_mend_policy(a, &was_behind)));
    TRY(archive_policy(a, &policy));
    TRY(policy_number(&policy, POLICY_DELTA_MAX_STEPS, &choice->parent.max_steps));
    choice->parent.only_full = text_equal(policy.text[POLICY_DELTA_ORIGIN], "latest_full");
    if (choice->method == BACKUP_BY_POLICY)
        choice->method = choice->parent.max_steps > 0 ? BACKUP_AUTO : BACKUP_FULL;
    if (o->kind == ORIGIN_STREAM && choice->method != BACKUP_FULL) {
        choice->method = BACKUP_FULL;
        *why_full = str_copy("one stream cannot give an incremental");
    }
    return NULL;
}

void choice_free(backup_choice *choice)
{
    free(choice->parent.name);
}
