/* Deleting blobs, with their snapshots, which would otherwise keep them. */
#include <string.h>

#include "storage/azure/container.h"

#define WITH_SNAPSHOTS "x-ms-delete-snapshots"

static err *remove_one(cloud_store *cloud, const char *key)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "DELETE", key);
    cloud_set_header(&call, WITH_SNAPSHOTS, "include");
    err *e = cloud_run(&call);
    return err_ignore_if(cloud_refused_with(&call, 404, "BlobNotFound"), e);
}

/* Each request of a batch is authorised by itself. */
static err *append_request(const cloud_call *batch, const char *key, buf *out)
{
    const azure_container *container = (azure_container *)batch->cloud;
    AUTO_CREDENTIALS credentials who = {0};
    TRY(cloud_credentials(batch, NULL, NULL, &who));
    AUTO_URL url address = azure_address(container, key);
    AUTO_STRINGS strings headers = {0};
    strings_add(&headers, str_copy(WITH_SNAPSHOTS ":include"));
    azure_authorise(container, &who, "DELETE", &address, NULL, 0, &headers);
    const char *sas = container->sas;
    buf_printf(out, "DELETE %s%s%s HTTP/1.1\r\nContent-Length: 0\r\n", address.path, sas ? "?" : "",
               sas ? sas : "");
    VEC_EACH (header, &headers) {
        int name_length = (int)strcspn(*header, ":");
        buf_printf(out, "%.*s: %s\r\n", name_length, *header, *header + name_length + 1);
    }
    return NULL;
}

err *azure_remove(store *s, const strings *keys)
{
    static const batch_form form = {256, NULL, "comp=batch&restype=container", append_request, remove_one};
    return batch_remove((cloud_store *)s, &form, keys);
}
