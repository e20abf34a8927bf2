/*
 * Making an archive a mirror.
 *
 * The order keeps every acknowledged byte where a restore looks. A new mirror is first made an archive of the
 * cluster, then named in the first archive's policy, and only then given the record that lets it take WAL
 * (archive/mirror_record.h). release.h has the reverse.
 */
#pragma once

#include "archive/mirrors.h"

/*
 * Before the policy is changed: refuses what cannot be a mirror, and claims the rest of those in force.
 * `data_directory` may be NULL.
 */
MUST_USE err *mirrors_prepare(archive *first, const char *data_directory);
/* Afterwards: completes the policy and the mirrors. The first archive is then nobody's mirror. */
MUST_USE err *mirrors_confirm(archive *first);
/*
 * Both for one mirror that this host's own settings name, where nobody has run `init`. It leaves alone one
 * that the policy has named and that is empty now, since that may be a disk that is not mounted.
 */
MUST_USE err *mirror_set_up_if_own(archive *first, mirror *m, bool *is_set_up);
