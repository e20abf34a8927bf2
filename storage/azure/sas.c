#include "storage/azure/sas.h"

#include <string.h>

#include "base/mem.h"
#include "base/text.h"

instant azure_sas_end(const store_config *config)
{
    const azure_config *azure = &config->azure;
    if (!config->location || !text_starts_with(config->location, "azure://") || azure->access_key ||
        !azure->sas_token)
        return 0;
    AUTO_FREE char *query = str_format("&%s", azure->sas_token + (*azure->sas_token == '?'));
    char *value = strstr(query, "&se=");
    if (!value)
        return 0;
    value += strlen("&se=");
    /* The time of day may be missing or lack its seconds, so only the date is taken. */
    AUTO_FREE char *midnight = str_format("%.10sT00:00:00Z", value);
    instant end = 0;
    return err_succeeded(parse_instant(midnight, &end)) ? end : 0;
}
