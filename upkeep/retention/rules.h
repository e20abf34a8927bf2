/* The retention rules in force, from the archive's policy and the host's settings. */
#pragma once

#include "archive/policy.h"
#include "upkeep/retention/policy.h"

/* An error if a rule is not understood, since going without it might delete more. */
MUST_USE err *retention_rules_parse(const policy_in_force *policy, retention_policy *out);
/* For `expire`. */
MUST_USE err *retention_rules_load(archive *a, retention_policy *out);
/* ERR_INVALID if there is no rule. */
MUST_USE err *retention_rules_require(const retention_policy *rules);
