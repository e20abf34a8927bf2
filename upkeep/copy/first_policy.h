/* The policy with which a copy of an archive begins. */
#pragma once

#include "archive/archive.h"

/* Does nothing if `to` has a policy already: later changes of the source's are never passed on. */
MUST_USE err *copy_first_policy(archive *from, archive *to);
