/* What Azure's error replies mean, and what to tell the operator about them. */
#include <string.h>

#include "base/text.h"
#include "storage/azure/container.h"

#define CHECK_NETWORK "if this keeps happening, suspect this machine's memory or a proxy on the way"
#define REHYDRATE                                                                                            \
    "the blob is in the archive tier: move it to an online tier first, as with `az storage blob set-tier`, " \
    "which can take 15 hours, and check the account's lifecycle rules"
#define IMMUTABLE                                                                                            \
    "the container has an immutability policy or a legal hold, under which leases cannot be renewed"

static const struct {
    const char *code;
    err_kind kind;
    const char *hint;
} known_codes[] = {
    {"ContainerNotFound", ERR_INVALID,
     "check the container's name and the account; wal-c does not create containers"},
    {"ContainerBeingDeleted", ERR_INVALID, NULL},
    {"InvalidResourceName", ERR_INVALID, "check the container's name in azure://container/path"},
    {"AccountIsDisabled", ERR_DENIED, "check the account's subscription"},
    {"AuthorizationFailure", ERR_DENIED, "check that the account's firewall admits this host"},
    {"KeyBasedAuthenticationNotPermitted", ERR_DENIED,
     "the account takes no keys: remove AZURE_STORAGE_ACCESS_KEY and AZURE_STORAGE_SAS_TOKEN, and use an "
     "identity"},
    {"BlobArchived", ERR_DENIED, REHYDRATE},
    {"BlobBeingRehydrated", ERR_DENIED,
     "the blob is on its way out of the archive tier: run this again later"},
    {"BlobImmutableDueToPolicy", ERR_DENIED, IMMUTABLE},
    {"BlobImmutableDueToLegalHold", ERR_DENIED, IMMUTABLE},
    {"InvalidBlobTier", ERR_INVALID, "this account lacks the tier that is set as the storage class"},
    {"InvalidBlobType", ERR_INVALID, "a blob of this name is not a block blob"},
    {"InvalidHeaderValue", ERR_INVALID, "check AZURE_BLOB_STORE_API_VERSION and the storage class"},
    {"InvalidBlockList", ERR_SYSTEM,
     "another write to this name dropped the upload's blocks; run the command again"},
    {"Crc64Mismatch", ERR_TRANSIENT, CHECK_NETWORK},
    {"OperationTimedOut", ERR_TRANSIENT, NULL},
    {"ServerBusy", ERR_TRANSIENT, "the store is limiting requests: use fewer connections"},
};

static err *advise_on_credentials(err *e, const cloud_call *call, const credentials *used)
{
    const azure_container *container = (azure_container *)call->cloud;
    if (container->sas)
        return err_hint(e,
                        "check that AZURE_STORAGE_SAS_TOKEN has not expired, is for this container, and may "
                        "read, create, write, delete and list");
    if (container->shared_key.length > 0)
        return err_hint(
            e, "check AZURE_STORAGE_ACCOUNT and AZURE_STORAGE_ACCESS_KEY, and that no proxy rewrites "
               "requests");
    return err_hint(
        e, "the identity from %s needs the role Storage Blob Data Contributor, in the account's tenant",
        used->source);
}

err *azure_explain(const cloud_call *call, const credentials *used)
{
    int status = call->reply.status;
    /* Its further lines give the request's ID and time. */
    const char *message = xml_text(call->document, "Message");
    AUTO_FREE char *first_line = message ? str_copy_n(message, strcspn(message, "\r\n")) : NULL;
    err *e =
        cloud_describe_refusal(call, first_line && !strstr(first_line, "sig=") ? first_line : NULL, used);
    for (size_t i = 0; i < COUNT_OF(known_codes); i++) {
        if (text_equal(call->code, known_codes[i].code)) {
            e = err_as(known_codes[i].kind, e);
            return known_codes[i].hint ? err_hint(e, "%s", known_codes[i].hint) : e;
        }
    }
    if (status == 401 || status == 403)
        return advise_on_credentials(err_as(ERR_DENIED, e), call, used);
    /* Here a conflict is a state of the blob, which waiting does not change. */
    if (http_status_may_pass(status) && status != 409)
        return err_as(ERR_TRANSIENT, e);
    if (!call->code || status / 100 == 3)
        return err_hint(err_as(ERR_INVALID, e), "check the account's name and the endpoint");
    return e;
}

err *azure_refuse_hierarchy(void)
{
    return err_hint(err_new(ERR_INVALID,
                            "the account has a hierarchical namespace (Data Lake Storage), whose "
                            "listings come in another order and show folders as blobs"),
                    "use a storage account without one");
}
