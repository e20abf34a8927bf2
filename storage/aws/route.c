#include "storage/aws/route.h"

#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "storage/aws/profile.h"

#define DEFAULT_REGION "us-east-1"

static err *find_in_profile(const aws_config *aws, const profile *p, aws_route *route)
{
    AUTO_PROFILE_SECTION profile_section services = {0};
    if (profile_get(p, "services"))
        TRY(profile_section_load(aws, "services", profile_get(p, "services"), &services));
    const char *text = profile_section_get(&services, label_of("%s.endpoint_url", route->service).text);
    if (!text)
        text = profile_get(p, "endpoint_url");
    return text ? aws_parse_endpoint(text, &route->endpoint) : NULL;
}

static err *find_endpoint(const aws_config *aws, const profile *p, const char *variable, aws_route *route)
{
    bool ignored = false;
    TRY(profile_switch(p, aws->ignore_configured_endpoint_urls, "ignore_configured_endpoint_urls", &ignored));
    if (ignored)
        return NULL;
    if (variable || aws->endpoint_url)
        return aws_parse_endpoint(variable ? variable : aws->endpoint_url, &route->endpoint);
    return err_wrap(find_in_profile(aws, p, route), "the endpoint of AWS profile \"%s\"", p->name);
}

static err *find_variant(const aws_config *aws, const profile *p, aws_route *route)
{
    aws_variant *variant = &route->variant;
    TRY(profile_switch(p, aws->use_fips_endpoint, "use_fips_endpoint", &variant->fips));
    TRY(profile_switch(p, aws->use_dualstack_endpoint, "use_dualstack_endpoint", &variant->dual_stack));
    if (!text_equal(route->service, "s3"))
        return NULL;
    if (!aws->use_dualstack_endpoint)
        TRY(profile_switch(p, NULL, "s3.use_dualstack_endpoint", &variant->dual_stack));
    TRY(profile_switch(p, NULL, "s3.use_accelerate_endpoint", &variant->accelerated));
    if (variant->fips && (variant->accelerated || text_starts_with(route->region.text, "cn-")))
        return err_hint(err_new(ERR_INVALID, "S3 has no FIPS endpoint %s",
                                variant->accelerated ? "with acceleration" : "in China"),
                        "set AWS_USE_FIPS_ENDPOINT=false");
    return NULL;
}

static err *find_addressing(const profile *p, aws_route *route)
{
    static const char *const styles[] = {
        [ADDRESSING_AUTO] = "auto", [ADDRESSING_PATH] = "path", [ADDRESSING_VIRTUAL] = "virtual"};
    const char *style = profile_get(p, "s3.addressing_style");
    for (size_t i = 0; i < COUNT_OF(styles); i++) {
        if (!style || strcasecmp(style, styles[i]) == 0) {
            route->addressing = (aws_addressing)i;
            return NULL;
        }
    }
    return err_new(ERR_INVALID,
                   "the addressing_style of AWS profile \"%s\" is none of auto, path and virtual", p->name);
}

err *aws_route_find(const s3_config *config, const char *service, const char *variable, aws_route *out)
{
    *out = (aws_route){.service = service};
    bool is_s3 = text_equal(service, "s3");
    const char *own = is_s3 ? config->endpoint : NULL;
    AUTO_PROFILE profile p = {0};
    err *unread = profile_load(&config->aws, NULL, &p);
    unread = unread ? unread : profile_require(&config->aws, NULL, &p);
    /* The profile that cannot be read may be the one that names another server than Amazon's. */
    if (unread && !own && !variable && !config->aws.endpoint_url)
        return unread;
    log_and_free(LOG_DEBUG, unread);

    if (config->region && !aws_is_region(config->region))
        return err_new(ERR_INVALID, "\"%s\" is not a region such as us-east-1", config->region);
    const char *region = config->region ? config->region : profile_get(&p, "region");
    out->region = label_of("%s", region && aws_is_region(region) ? region : DEFAULT_REGION);
    TRY(own ? aws_parse_endpoint(own, &out->endpoint) : find_endpoint(&config->aws, &p, variable, out));
    if (!out->endpoint.host)
        TRY(find_variant(&config->aws, &p, out));
    return is_s3 ? find_addressing(&p, out) : NULL;
}

url aws_route_endpoint(const aws_route *route, const char *region)
{
    const url *given = &route->endpoint;
    return given->host ? (url){given->tls, str_copy(given->host), str_copy(given->path)}
                       : aws_endpoint(route->service, region, route->variant);
}

void aws_route_free(aws_route *route)
{
    url_free(&route->endpoint);
}

err *aws_find_endpoint(const s3_config *config, const char *service, const char *variable, const char *region,
                       url *out)
{
    if (!aws_is_region(region))
        return err_new(ERR_INVALID, "\"%s\" is not a region such as us-east-1", region);
    AUTO_ROUTE aws_route route = {0};
    TRY(aws_route_find(config, service, variable, &route));
    *out = aws_route_endpoint(&route, region);
    return NULL;
}
