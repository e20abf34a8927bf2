#include "archive/fan_out.h"
#include "base/log.h"
#include "cmd/cli/output.h"
#include "cmd/report/branch_report.h"
#include "cmd/report/retention_report.h"
#include "upkeep/mirror/branches.h"
#include "upkeep/mirror/supply.h"
#include "upkeep/retention/rules.h"

typedef struct {
    bool confirm;
} expire_arguments;

static const option options[] = {
    CONFIRM_OPTION(expire_arguments),
    {0},
};

/* `document` is NULL unless the output is JSON. */
static err *expire_mirror(archive *first, mirror *m, bool confirm, json_t *document)
{
    archive *other = NULL;
    retention_policy rules;
    TRY(mirror_reach(m, &other));
    if (!document)
        say("\nThe mirror %s, %s:", mirror_name(m), archive_location(other));
    TRY(confirm && !archive_branch_name(first) ? mirror_expire_branches(other) : NULL);
    TRY(retention_rules_load(other, &rules));
    if (policy_is_empty(&rules)) {
        log_and_free(LOG_WARNING,
                     err_hint(err_new(ERR_NOT_FOUND,
                                      "the mirror %s has no retention policy, so nothing is deleted there",
                                      mirror_name(m)),
                              "store one with, for example, `wal-c policy %s %s --keep-window 14d`",
                              place_is_settings_file(mirror_place(m)) ? "--config" : "--archive",
                              mirror_place(m)));
        return NULL;
    }
    /* A backup may have been marked while the mirror was down. */
    TRY(confirm ? supply_marks(first, other) : NULL);
    return retention_run_and_describe(other, policy_choose, &rules, confirm, document);
}

/* One that fails does not keep the others from expiring. */
static err *expire_mirrors(archive *first, bool confirm, json_t *document)
{
    mirror_set mirrors;
    err *failure = NULL;
    TRY(archive_mirrors(first, &mirrors));
    for (size_t i = 0; i < mirrors.count; i++) {
        mirror *m = mirrors.items[i];
        if (mirror_is_failover(m))
            continue;
        json_t *own = document ? json_pack("{ss}", "name", mirror_name(m)) : NULL;
        err *e = err_wrap(expire_mirror(first, m, confirm, own), "expire the mirror %s", mirror_name(m));
        if (document) {
            json_object_set_new(own, "error", json_text(e ? err_message(e) : NULL));
            if (!json_object_get(document, "mirrors"))
                json_object_set_new(document, "mirrors", json_array());
            json_array_append_new(json_object_get(document, "mirrors"), own);
        }
        failure = err_first(failure, e);
    }
    return failure;
}

static err *apply_rules(invocation *call, const retention_policy *rules, const branch_expiry *branches)
{
    bool confirm = ((const expire_arguments *)call->arguments)->confirm;
    AUTO_JSON json_t *document = call->json ? json_object() : NULL;
    if (!call->json)
        say_expired_branches(branches, confirm);
    if (!policy_is_empty(rules) || !branches->has_any_ttl) {
        TRY(retention_rules_require(rules));
        TRY(retention_run_and_describe(call->archive, policy_choose, rules, confirm, document));
    } else if (!call->json) {
        say("No rule says which backups to keep, so only branches expire.");
    }
    if (document)
        json_object_update_new(
            document, json_pack("{sb so}", "deleted", confirm, "branches", json_expired_branches(branches)));
    err *e = expire_mirrors(call->archive, confirm, document);
    if (document)
        say_json(json_incref(document), 0);
    return e;
}

static err *run(invocation *call)
{
    const expire_arguments *arguments = call->arguments;
    retention_policy rules;
    branch_expiry branches = {0};
    TRY(retention_rules_load(call->archive, &rules));
    /* Branches go first, so that what only they kept goes in this run. One that stays only keeps more. */
    err *e = archive_branch_name(call->archive)
                 ? NULL
                 : branches_expire(call->archive, arguments->confirm, &branches);
    if (!err_is(e, ERR_CANCELLED))
        e = err_first(apply_rules(call, &rules, &branches), e);
    branch_expiry_free(&branches);
    return e;
}

const command expire_command = {
    .name = "expire",
    .group = "Keep house",
    .summary = "delete the backups and WAL that a policy no longer keeps",
    .details = "A backup stays if any rule wants it. So do the newest backup, permanent ones, those that a "
               "branch or a running job builds on, and their parents and WAL. What failed backups left "
               "behind goes, and so does each branch that is past its --ttl, with its server. The rules come "
               "from the archive's policy, and this host's own settings outrank those. Then each mirror "
               "expires by its own policy.",
    .example = "expire --keep-window 14d --keep-monthly 12 --keep-wal 14d --confirm",
    .options = options,
    .arguments_size = sizeof(expire_arguments),
    .settings = SETTINGS_RETENTION,
    .has_json = true,
    .run = run,
};
