/* How the setting s3-endpoint stands to AWS's own variables for endpoints. */
#pragma once

#include "cmd/settings/settings.h"

/*
 * The store ranks s3-endpoint first, and knows nothing of where a setting came from. A variable must still
 * outrank the settings file, so this gives s3-endpoint the value of one that comes from a higher source.
 */
void settings_rank_aws_endpoints(settings *s);
