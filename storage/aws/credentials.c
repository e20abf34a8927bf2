#include "storage/aws/credentials.h"

#include "storage/aws/sources.h"

static err *find(void *context, const char *region, instant clock_offset, credentials *out)
{
    lookup *l = context;
    l->region = region;
    l->clock_offset = clock_offset;
    if (!l->http)
        l->http = aws_client_new(l->config, NO_NODES);
    err *e = chain_find(l, out);
    l->rounds++;
    return e;
}

static void free_lookup(void *context)
{
    http_client_free(((lookup *)context)->http);
    free(context);
}

static credential_cache *cache_for(const store_config *config, bool token_will_do)
{
    lookup *l = NEW(lookup);
    *l = (lookup){.config = &config->s3,
                  .aws = &config->s3.aws,
                  .stall_timeout = config->stall_timeout,
                  .token_will_do = token_will_do};
    return credential_cache_of((credential_finder){find, free_lookup, l});
}

credential_cache *credential_cache_new(const store_config *config)
{
    return cache_for(config, false);
}

credential_cache *credential_cache_of_host(const store_config *config)
{
    return cache_for(config, true);
}
