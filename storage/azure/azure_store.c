/* Opening the Azure Blob store. It only checks settings, because a hook often opens a store that it never
 * uses. */
#include <string.h>

#include "base/text.h"
#include "storage/azure/container.h"
#include "storage/azure/login.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/spare_copy.h"

static err *choose_endpoint(azure_container *container, const azure_config *settings)
{
    if (!settings->account || !text_consists_of(settings->account, TEXT_LOWER TEXT_DIGITS))
        return err_hint(err_new(ERR_INVALID, "an archive on Azure needs the name of its storage account"),
                        "set AZURE_STORAGE_ACCOUNT to it, which has only lower-case letters and digits");
    const azure_environment *environment = azure_environment_named(settings->environment);
    if (!environment)
        return err_hint(err_new(ERR_INVALID, "\"%s\" is none of Azure's clouds", settings->environment),
                        "remove AZURE_ENVIRONMENT_NAME, or give AzurePublicCloud, AzureUSGovernmentCloud, "
                        "AzureChinaCloud or AzureGermanCloud");
    if (settings->api_version && !text_consists_of(settings->api_version, TEXT_DIGITS "-"))
        return err_new(ERR_INVALID, "AZURE_BLOB_STORE_API_VERSION is not a date such as " AZURE_API_VERSION);
    const char *suffix = settings->endpoint_suffix ? settings->endpoint_suffix : environment->storage_suffix;
    AUTO_FREE char *usual = str_format("%s.blob.%s", settings->account, suffix);
    TRY(url_parse_endpoint(settings->endpoint ? settings->endpoint : usual, &container->endpoint));
    /* A signature is good for one request, but a token or a SAS is good for any. */
    if (!settings->access_key && !url_is_private(&container->endpoint))
        return err_hint(
            err_new(ERR_INVALID, "the credentials would go to %s in the clear", container->endpoint.host),
            "start the endpoint with https://");
    return NULL;
}

static err *choose_credentials(azure_container *container, const azure_config *settings)
{
    if (settings->access_key && !base64_decode(settings->access_key, &container->shared_key))
        return err_hint(err_new(ERR_INVALID, "AZURE_STORAGE_ACCESS_KEY is not in base64"),
                        "give the key alone, and not a connection string");
    const char *sas = settings->access_key ? NULL : settings->sas_token;
    if (sas && (!http_is_word(sas) || strchr(sas, '#') || strstr(sas, "://") || !strstr(sas, "sig=")))
        return err_hint(err_new(ERR_INVALID, "AZURE_STORAGE_SAS_TOKEN is not a shared access signature"),
                        "give only the query, as in sv=...&sig=...");
    container->sas = str_copy(sas ? sas + (*sas == '?') : NULL);
    return azure_check_login(settings);
}

static err *proves_absence(const cloud_call *call, bool *absent)
{
    *absent = text_equal(call->code, "BlobNotFound");
    return NULL;
}

static bool is_cold(const cloud_call *call)
{
    return cloud_refused_with(call, 409, "BlobArchived") ||
           cloud_refused_with(call, 409, "BlobBeingRehydrated");
}

err *azure_download(cloud_call *call, uint64_t offset, uint64_t length, sink out, uint64_t *object_size)
{
    return spare_copy_read(call, AZURE_SPARE_COPY_HEADER, is_cold, offset, length, out, object_size);
}

static err *azure_read(store *s, const char *key, uint64_t offset, uint64_t length, sink out,
                       uint64_t *object_size)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)s, "GET", key);
    return azure_download(&call, offset, length, out, object_size);
}

static err *azure_copy(store *s, const char *from, const char *to)
{
    return azure_copy_version(s, from, NULL, to);
}

/* Loose blocks cannot be abandoned; storage/azure/write.c says why. */
static err *leave_blocks(multipart *m)
{
    (void)m;
    return NULL;
}

static err *leave_all_blocks(store *s, const char *prefix)
{
    (void)s, (void)prefix;
    return NULL;
}

static void azure_close(store *s)
{
    azure_container *container = (azure_container *)s;
    cloud_store_free(&container->cloud);
    url_free(&container->endpoint);
    buf_free(&container->shared_key);
    free(container->sas);
    free(container);
}

static const cloud_dialect dialect = {.scheme = "azure://",
                                      .attempt = azure_attempt,
                                      .inspect = azure_inspect,
                                      .proves_absence = proves_absence,
                                      .version_header = "etag",
                                      .matching_header = "if-match"};

static const store_ops operations = {
    .read = azure_read,
    .exists = cloud_exists,
    .write = azure_write,
    .copy = azure_copy,
    .multipart_begin = azure_multipart_begin,
    .multipart_send = azure_multipart_send,
    .multipart_commit = azure_multipart_commit,
    .multipart_abort = leave_blocks,
    .multipart_free = azure_multipart_free,
    .abort_uploads = leave_all_blocks,
    .list = azure_list,
    .versions = &azure_version_ops,
    .remove = azure_remove,
    .read_clock = cloud_read_clock,
    .close = azure_close,
};

static err *configure(azure_container *container, const store_config *config)
{
    TRY(cloud_store_init(&container->cloud, &dialect, config,
                         "write azure://container/path; the account goes in AZURE_STORAGE_ACCOUNT"));
    TRY(choose_endpoint(container, &config->azure));
    return choose_credentials(container, &config->azure);
}

err *azure_store_open(const store_config *config, store **out)
{
    azure_container *container = NEW(azure_container);
    cloud_store *cloud = &container->cloud;
    container->settings = &config->azure;
    cloud->base.ops = &operations;
    cloud->base.abilities =
        (store_abilities){.shows_only_durable = true, .smallest_piece = 5 * MIB, .most_pieces = 50000};
    err *e = configure(container, config);
    if (e) {
        azure_close(&cloud->base);
        return e;
    }
    http_config http = {config->azure.ca_file, "--azure-ca-file",
                        "check AZURE_STORAGE_ACCOUNT and the endpoint"};
    cloud->http = http_client_new(http);
    cloud->credentials = token_cache_new(config, http, azure_log_in);
    AUTO_FREE char *server = url_text(&container->endpoint, NULL);
    cloud->base.identity = str_format("%s/%s/%s", server, cloud->name, cloud->prefix);
    *out = &cloud->base;
    return NULL;
}
