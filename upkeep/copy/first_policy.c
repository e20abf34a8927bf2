/*
 * A node that is rebuilt from the copy must keep its retention and its locks, so a copy begins with the
 * source's policy. From then on it has its own, which a key that is stolen at the source cannot change.
 */
#include "upkeep/copy/first_policy.h"

#include "archive/policy.h"
#include "base/log.h"
#include "upkeep/setup/policy_changes.h"

err *copy_first_policy(archive *from, archive *to)
{
    AUTO_POLICY policy_in_force source = {0};
    AUTO_POLICY policy_in_force present = {0};
    TRY(archive_policy(from, &source));
    if (!source.record)
        return NULL;
    TRY(archive_policy(to, &present));
    if (present.record)
        return NULL;
    AUTO_JSON json_t *entries =
        policy_to_pass_on(source.record, archive_settings(from), archive_settings(to));
    err *e = policy_check_lockable(to, json_member_text(entries, policy_entry_name(POLICY_LOCK_PERIOD)));
    TRY(err_wrap(e ? e : archive_change_policy(to, entries),
                 "pass on the source's policy, which the destination's settings can override"));
    log_info("%s begins with the policy of its source", archive_location(to));
    return NULL;
}
