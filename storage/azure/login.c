#include "storage/azure/login.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "storage/http/url.h"

#define RESOURCE "https://storage.azure.com/"
#define METADATA_SERVICE "http://169.254.169.254"

const azure_environment *azure_environment_named(const char *name)
{
    static const azure_environment environments[] = {
        {"AzurePublicCloud", "core.windows.net", "https://login.microsoftonline.com"},
        {"AzureUSGovernmentCloud", "core.usgovcloudapi.net", "https://login.microsoftonline.us"},
        {"AzureChinaCloud", "core.chinacloudapi.cn", "https://login.chinacloudapi.cn"},
        {"AzureGermanCloud", "core.cloudapi.de", "https://login.microsoftonline.de"},
    };
    for (size_t i = 0; i < COUNT_OF(environments); i++)
        if (!name || strcasecmp(name, environments[i].name) == 0)
            return &environments[i];
    /* The name that Azure's command line gives the public cloud. */
    return strcasecmp(name, "AzureCloud") == 0 ? environments : NULL;
}

static bool is_application(const azure_config *settings)
{
    return settings->client_secret || settings->federated_token_file;
}

err *azure_check_login(const azure_config *settings)
{
    if (settings->access_key || settings->sas_token)
        return NULL;
    /* Going on as the host would be acting as somebody else. */
    if (settings->client_certificate_path && !settings->client_secret)
        return err_hint(err_new(ERR_INVALID, "wal-c cannot log in with AZURE_CLIENT_CERTIFICATE_PATH"),
                        "remove it, and use a client secret, a federated token or a managed identity");
    if (!is_application(settings))
        return NULL;
    if (!settings->tenant_id || !settings->client_id)
        return err_new(ERR_INVALID, "%s needs AZURE_TENANT_ID and AZURE_CLIENT_ID",
                       settings->client_secret ? "AZURE_CLIENT_SECRET" : "AZURE_FEDERATED_TOKEN_FILE");
    if (!text_consists_of(settings->tenant_id, TEXT_ALPHANUMERIC "-."))
        return err_new(ERR_INVALID, "AZURE_TENANT_ID is neither an ID nor a domain");
    return NULL;
}

static err *as_application(token_search *search, const azure_config *settings, credentials *out)
{
    AUTO_FREE char *assertion = NULL;
    AUTO_BUF buf form = {0};
    url_add_parameter(&form, "grant_type", "client_credentials");
    url_add_parameter(&form, "client_id", settings->client_id);
    url_add_parameter(&form, "scope", RESOURCE ".default");
    if (settings->client_secret) {
        url_add_parameter(&form, "client_secret", settings->client_secret);
    } else {
        search->is_provided = true;
        TRY(credentials_read_token(settings->federated_token_file, &assertion));
        url_add_parameter(&form, "client_assertion_type",
                          "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
        url_add_parameter(&form, "client_assertion", assertion);
    }
    AUTO_URL url authority = {0};
    const char *chosen = settings->authority_host;
    TRY(url_parse_endpoint(chosen ? chosen : azure_environment_named(settings->environment)->authority,
                           &authority));
    AUTO_FREE char *base = url_text(&authority, NULL);
    AUTO_FREE char *target = str_format("%s/%s/oauth2/v2.0/token", base, settings->tenant_id);
    const char *source = assertion ? "AZURE_FEDERATED_TOKEN_FILE" : "AZURE_CLIENT_SECRET";
    token_request request = {
        .url = target, .body = &form, .secret = assertion ? assertion : settings->client_secret};
    return err_hint(err_wrap(token_fetch(search, request, source, out), "log in at %s", authority.host),
                    "check AZURE_TENANT_ID, AZURE_CLIENT_ID and %s", source);
}

/* A virtual machine has the metadata service. App Service and Container Apps name their own, with a header.
 */
static err *as_managed_identity(token_search *search, const azure_config *settings, credentials *out)
{
    bool is_named = settings->identity_endpoint && settings->identity_header;
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, is_named ? str_format("x-identity-header:%s", settings->identity_header)
                                   : str_copy("metadata:true"));
    const char *host = settings->metadata_endpoint ? settings->metadata_endpoint : METADATA_SERVICE;
    AUTO_URL url service = {0};
    TRY(url_parse_endpoint(is_named ? settings->identity_endpoint : host, &service));
    AUTO_BUF buf query = {0};
    url_add_parameter(&query, "api-version", is_named ? "2019-08-01" : "2018-02-01");
    url_add_parameter(&query, "resource", RESOURCE);
    if (settings->client_id)
        url_add_parameter(&query, "client_id", settings->client_id);
    AUTO_FREE char *base = url_text(&service, NULL);
    AUTO_FREE char *target =
        str_format("%s%s?%s", base, is_named ? "" : "/metadata/identity/oauth2/token", query.data);
    search->is_provided = true;
    err *e = token_fetch(search, (token_request){.url = target, .headers = &headers, .is_local = true},
                         "the managed identity", out);
    return err_hint(
        err_wrap(e, "ask for a managed identity at %s", service.host),
        "off Azure, set AZURE_STORAGE_ACCESS_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_CLIENT_SECRET; on a "
        "host with several identities, choose one with AZURE_CLIENT_ID");
}

err *azure_log_in(token_search *search, credentials *out)
{
    const azure_config *settings = &search->config->azure;
    if (settings->access_key || settings->sas_token) {
        out->source = str_copy(settings->access_key ? "AZURE_STORAGE_ACCESS_KEY" : "AZURE_STORAGE_SAS_TOKEN");
        return NULL;
    }
    return (is_application(settings) ? as_application : as_managed_identity)(search, settings, out);
}
