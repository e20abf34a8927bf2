#include "storage/aws/credentials.h"

#include "storage/aws/sources.h"

static err *find(void *context, const char *region, instant clock_offset, credentials *out)
{
    lookup *l = context;
    l->region = region;
    l->clock_offset = clock_offset;
    return chain_find(l, out);
}

static void free_lookup(void *context)
{
    http_client_free(((lookup *)context)->http);
    free(context);
}

credential_cache *credential_cache_new(const store_config *config)
{
    lookup *l = NEW(lookup);
    *l = (lookup){.aws = &config->s3.aws,
                  .http = aws_client_new(config->s3.ca_file),
                  .stall_timeout = config->stall_timeout};
    return credential_cache_of((credential_finder){find, free_lookup, l});
}
