/* Downloads, which resume where they broke off. */
#pragma once

#include "storage/cloud/call.h"

/* Runs a GET of one object under the contract of `store_read`, and sets its range itself. */
MUST_USE err *cloud_read(cloud_call *call, uint64_t offset, uint64_t length, sink out, uint64_t *object_size);
