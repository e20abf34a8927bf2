/* What Google's error replies mean, and what to tell the operator about them. */
#include <string.h>

#include "base/text.h"
#include "storage/gcs/bucket.h"

#define CHECK_BUCKET "check the bucket's name and the endpoint; wal-c does not create buckets"

/* A download is refused in plain text, and so has no reason. Words therefore count as much as reasons do. */
static const struct {
    int status;
    const char *words;
    err_kind kind;
    const char *hint;
} known_refusals[] = {
    {400, "CRC32C", ERR_TRANSIENT,
     "if this keeps happening, suspect this machine's memory or a proxy on the way"},
    {400, "encryption key", ERR_DENIED,
     "set GCS_ENCRYPTION_KEY to the key that the object was written with, if any"},
    {400, "storage class", ERR_INVALID, "give STANDARD, NEARLINE, COLDLINE or ARCHIVE as the storage class"},
    {400, "requester pays", ERR_DENIED, "wal-c cannot use a bucket that has Requester Pays"},
    {403, "retention", ERR_DENIED, "the bucket has a retention policy, under which leases cannot be renewed"},
    {403, "billing", ERR_DENIED, "check the billing account of the bucket's project"},
    {403, "scope", ERR_DENIED, "give this virtual machine the access scope cloud-platform or storage-rw"},
    {403, "rate limit", ERR_TRANSIENT, NULL},
    {429, "", ERR_TRANSIENT, "the store is limiting requests: use fewer connections"},
};

const char *gcs_refusal_message(const cloud_call *call)
{
    const char *message = json_member_text(json_object_get(call->json, "error"), "message");
    const char *body = buf_text(&call->reply.body);
    return message ? message : call->json || strpbrk(body, "<{") ? "" : body;
}

static err *describe(const cloud_call *call, const credentials *used)
{
    const char *message = gcs_refusal_message(call);
    AUTO_FREE char *first_line = str_copy_n(message, strcspn(message, "\r\n"));
    cloud_call named = *call;
    if (!named.code && *first_line)
        named.code = "refused";
    return cloud_describe_refusal(&named, first_line, used);
}

err *gcs_explain(const cloud_call *call, const credentials *used)
{
    int status = call->reply.status;
    err *e = describe(call, used);
    for (size_t i = 0; i < COUNT_OF(known_refusals); i++) {
        if (status == known_refusals[i].status &&
            strcasestr(gcs_refusal_message(call), known_refusals[i].words)) {
            e = err_as(known_refusals[i].kind, e);
            return known_refusals[i].hint ? err_hint(e, "%s", known_refusals[i].hint) : e;
        }
    }
    if (status == 401 || status == 403)
        return err_hint(err_as(ERR_DENIED, e),
                        "the identity from %s needs the role Storage Object User on the bucket",
                        used->source);
    /* A download's 404 that is not proven right met an object that has come since, or a confused proxy. */
    if (http_status_may_pass(status) || (status == 404 && call->stream.write))
        return err_as(ERR_TRANSIENT, e);
    return status == 404 || status / 100 == 3 || !call->json ? err_hint(err_as(ERR_INVALID, e), CHECK_BUCKET)
                                                             : e;
}
