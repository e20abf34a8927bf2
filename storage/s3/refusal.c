#include "storage/s3/refusal.h"

#include <string.h>

#include "base/text.h"

#define CHECK_ENDPOINT "check the endpoint, the region and the bucket's name"
#define CHECK_NETWORK "if this keeps happening, suspect this machine's memory or a proxy on the way"

static const struct {
    const char *code;
    err_kind kind;
    const char *hint;
} known_codes[] = {
    {"NoSuchBucket", ERR_INVALID, "check the bucket's name and the endpoint; wal-c does not create buckets"},
    {"InvalidBucketName", ERR_INVALID, "check the bucket's name in s3://bucket/path"},
    {"PermanentRedirect", ERR_INVALID, CHECK_ENDPOINT},
    {"AuthorizationHeaderMalformed", ERR_INVALID, "set AWS_REGION to the bucket's region"},
    {"IllegalLocationConstraintException", ERR_INVALID, "set AWS_REGION to the bucket's region"},
    {"InvalidStorageClass", ERR_INVALID, "this store lacks the storage class in WALG_S3_STORAGE_CLASS"},
    {"NoSuchUpload", ERR_SYSTEM,
     "another process or a lifecycle rule abandoned the upload; run the command again"},
    {"RequestTimeTooSkewed", ERR_TRANSIENT, "set this machine's clock"},
    {"BadDigest", ERR_TRANSIENT, CHECK_NETWORK},
    {"InvalidDigest", ERR_TRANSIENT, CHECK_NETWORK},
    {"XAmzContentChecksumMismatch", ERR_TRANSIENT, CHECK_NETWORK},
    {"XAmzContentSHA256Mismatch", ERR_TRANSIENT, CHECK_NETWORK},
    {"IncompleteBody", ERR_TRANSIENT, CHECK_NETWORK},
    {"RequestTimeout", ERR_TRANSIENT, NULL},
    {"SlowDown", ERR_TRANSIENT, "the store is limiting requests: use fewer connections"},
    {"InternalError", ERR_TRANSIENT, NULL},
    {"Throttling", ERR_TRANSIENT, NULL},
    {"RequestThrottled", ERR_TRANSIENT, NULL},
    {"ThrottlingException", ERR_TRANSIENT, NULL},
    {"KMS.ThrottlingException", ERR_TRANSIENT, NULL},
};

const char *refusal_code(const xml *error)
{
    const char *code = xml_text(error, "Code"), *message = xml_text(error, "Message");
    if (!message || !text_equal(code, "AccessDenied"))
        return code;
    /* Garage tells wrong keys from missing rights only in words. */
    if (text_starts_with(message, "Forbidden: No such key"))
        return "InvalidAccessKeyId";
    return text_starts_with(message, "Forbidden: Invalid signature") ? "SignatureDoesNotMatch" : code;
}

bool refusal_is_expiry(const cloud_call *call)
{
    static const char *const codes[] = {"ExpiredToken", "ExpiredTokenException", "TokenRefreshRequired",
                                        NULL};
    return call->code && text_among(call->code, codes);
}

bool refusal_blames_credentials(const cloud_call *call)
{
    static const char *const codes[] = {"InvalidToken",       "InvalidTokenId",        "InvalidSecurity",
                                        "InvalidAccessKeyId", "SignatureDoesNotMatch", NULL};
    return refusal_is_expiry(call) || (call->code && text_among(call->code, codes));
}

static err *advise_on_credentials(err *e, const cloud_call *call, const credentials *used)
{
    if (refusal_is_expiry(call))
        return err_hint(e, "the credentials from %s have expired and no fresh ones came: renew them",
                        used->source);
    if (text_equal(call->code, "SignatureDoesNotMatch"))
        return err_hint(e, "check the secret access key from %s, and that no proxy rewrites requests",
                        used->source);
    if (text_equal(call->code, "InvalidAccessKeyId"))
        return err_hint(e, "check the access key ID from %s, and that it belongs to this endpoint",
                        used->source);
    return err_hint(e, "check the session token from %s", used->source);
}

static bool has_sent(const cloud_call *call, const char *header)
{
    VEC_EACH (sent, &call->headers)
        if (text_starts_with(*sent, header))
            return true;
    return false;
}

static const char *needed_permission(const cloud_call *call)
{
    const char *query = call->query ? call->query : "";
    if (text_equal(query, "retention="))
        return text_equal(call->method, "GET") ? "s3:GetObjectRetention" : "s3:PutObjectRetention";
    if (has_sent(call, S3_LOCK_MODE_HEADER))
        return "s3:PutObject, s3:PutObjectRetention, and any encryption that the bucket's policy demands";
    if (!call->key && text_equal(call->method, "GET"))
        return strstr(query, "uploads=")    ? "s3:ListBucketMultipartUploads"
               : strstr(query, "versions=") ? "s3:ListBucketVersions"
                                            : "s3:ListBucket";
    if (text_equal(call->method, "GET") || text_equal(call->method, "HEAD"))
        return "s3:GetObject, and s3:ListBucket, without which a missing object is refused too";
    if (text_equal(call->method, "DELETE") || !call->key)
        return strstr(query, "uploadId=") ? "s3:AbortMultipartUpload" : "s3:DeleteObject";
    return "s3:PutObject, and any encryption that the bucket's policy demands";
}

bool refusal_is_cold(const cloud_call *call)
{
    return call->refused && call->key && text_equal(call->code, "InvalidObjectState");
}

static void add_option(buf *command, const char *option, const char *value)
{
    AUTO_FREE char *word = text_shell_word(value);
    buf_printf(command, " --%s %s", option, word);
}

static err *advise_on_thawing(err *e, const cloud_call *call)
{
    if (has_sent(call, "x-amz-copy-source:"))
        return err_hint(
            e, "the object is in cold storage; thaw it with `aws s3api restore-object`, and then try again");
    const url *endpoint = &bucket_of(call)->route.endpoint;
    AUTO_FREE char *key = cloud_whole_key(call->cloud, call->key);
    AUTO_FREE char *server = endpoint->host ? url_text(endpoint, NULL) : NULL;
    AUTO_FREE char *version = call->query && text_starts_with(call->query, "versionId=")
                                  ? str_copy(strchr(call->query, '=') + 1)
                                  : NULL;
    AUTO_BUF buf command = {0};
    if (server)
        add_option(&command, "endpoint-url", server);
    add_option(&command, "bucket", call->cloud->name);
    add_option(&command, "key", key);
    if (version && url_decode(version))
        add_option(&command, "version-id", version);
    /* Intelligent-Tiering moves the object back for good, and refuses a number of days. */
    bool is_tiered = text_equal(xml_text(call->document, "StorageClass"), "INTELLIGENT_TIERING");
    add_option(&command, "restore-request", is_tiered ? "{}" : "Days=7");
    return err_hint(e,
                    "the object is in cold storage; thaw it with `aws s3api restore-object%s`, which can "
                    "take hours, and then "
                    "try again; a restore needs its backup's whole folder and all later WAL thawed, so check "
                    "s3-storage-class and the bucket's lifecycle rules",
                    command.data);
}

static bool is_over_quota(const cloud_call *call)
{
    static const char *const codes[] = {"QuotaExceeded", "XMinioAdminBucketQuotaExceeded", NULL};
    const char *message = xml_text(call->document, "Message");
    /* B2 tells a full account from missing rights only in words. */
    return (call->code && text_among(call->code, codes)) ||
           (message && strstr(message, "storage cap exceeded"));
}

err *refusal_explain(const cloud_call *call, const credentials *used)
{
    int status = call->reply.status;
    err *e = cloud_describe_refusal(call, xml_text(call->document, "Message"), used);
    if (refusal_blames_credentials(call))
        return advise_on_credentials(err_as(ERR_DENIED, e), call, used);
    if (refusal_is_cold(call))
        return advise_on_thawing(err_as(ERR_DENIED, e), call);
    if (is_over_quota(call))
        return err_hint(err_as_full(e), "the bucket has reached its quota");
    if (status == 507 || text_equal(call->code, "XMinioStorageFull"))
        return err_hint(err_as_full(e), "the store is out of space");
    for (size_t i = 0; i < COUNT_OF(known_codes); i++) {
        if (text_equal(call->code, known_codes[i].code)) {
            e = err_as(known_codes[i].kind, e);
            return known_codes[i].hint ? err_hint(e, "%s", known_codes[i].hint) : e;
        }
    }
    if (status == 401 || status == 403 || text_equal(call->code, "AccessDenied"))
        return err_hint(err_as(ERR_DENIED, e), "the credentials from %s need %s", used->source,
                        needed_permission(call));
    /* An error inside a 200 arose after the request was found to be in order. */
    if (http_status_may_pass(status) || status / 100 == 2)
        return err_as(ERR_TRANSIENT, e);
    if (!call->code && strstr(buf_text(&call->reply.body), "HTTPS"))
        return err_hint(err_as(ERR_INVALID, e), "the server expects TLS: start the endpoint with https://");
    if (!call->code || status / 100 == 3)
        return err_hint(err_as(ERR_INVALID, e), CHECK_ENDPOINT);
    const char *message = xml_text(call->document, "Message");
    if (has_sent(call, S3_LOCK_MODE_HEADER) && message && strcasestr(message, "lock"))
        return err_hint(e, "enable Object Lock on the bucket, or give --s3-retention-period -1");
    if (has_sent(call, S3_SSE_HEADER) && call->key && (text_equal(call->method, "PUT") || call->result))
        return err_hint(e, "check that the store offers the encryption in WALG_S3_SSE, and the KMS key");
    return e;
}
