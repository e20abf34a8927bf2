/* A shared access signature ends at a time that it states, and wal-c cannot renew it. */
#pragma once

#include "base/clock.h"
#include "storage/store_config.h"

/* 0 if the store is not reached with one, or if it does not say, as when it rests on a stored policy. */
instant azure_sas_end(const store_config *config);
