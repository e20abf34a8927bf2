/*
 * Reading and extending the Object Lock of an object that exists.
 *
 * S3 refuses to shorten a lock or to change its mode, in the same words with which it refuses a missing
 * permission. So extending asks first and reads the lock only after a refusal, which also spares most callers
 * the permission to read it.
 *
 * A store that knows no locks may ignore the query, and take the request for one that replaces the object. So
 * nothing is extended until a read has shown that the store tells the two apart.
 */
#include "base/text.h"
#include "storage/s3/checksum.h"

#define LOCK_QUERY "retention="

/* A request about the lock must not carry a customer's key. */
static cloud_call lock_call(store *s, const char *method, const char *key)
{
    cloud_call call = s3_call_new((s3_bucket *)s, method, key);
    strings_free(&call.headers);
    call.query = LOCK_QUERY;
    return call;
}

static err *as_absent_key(const cloud_call *call, err *e)
{
    return cloud_refused_with(call, 404, "NoSuchKey") ? err_as(ERR_NOT_FOUND, e) : e;
}

err *s3_read_lock(store *s, const char *key, object_lock *out)
{
    AUTO_CLOUD_CALL cloud_call call = lock_call(s, "GET", key);
    err *e = cloud_run(&call);
    bool is_lock = !e && call.document && text_equal(call.document->name, "Retention");
    bool is_unlocked = text_equal(call.code, "NoSuchObjectLockConfiguration");
    if (is_lock || is_unlocked || text_equal(call.code, "AccessDenied"))
        ((s3_bucket *)s)->knows_locks = true;
    if (is_lock) {
        const char *until = xml_text(call.document, "RetainUntilDate");
        out->is_compliance = text_equal(xml_text(call.document, "Mode"), "COMPLIANCE");
        return until && *until ? parse_instant(until, &out->until) : NULL;
    }
    bool has_none = is_unlocked || call_may_be_unsupported(&call) ||
                    text_equal(call.code, "ObjectLockConfigurationNotFoundError");
    return as_absent_key(&call, err_ignore_if(has_none, e));
}

static err *require_locks(s3_bucket *bucket, const char *key)
{
    if (!bucket->knows_locks)
        TRY(err_ignore(ERR_DENIED, s3_read_lock(&bucket->cloud.base, key, &(object_lock){0})));
    return bucket->knows_locks ? NULL : err_new(ERR_INVALID, "the bucket does not offer Object Lock");
}

static err *put_lock(store *s, const char *key, object_lock lock, bool *refused)
{
    AUTO_BUF buf body = {0};
    buf_puts(&body, "<Retention xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    xml_append_element(&body, "Mode", s3_lock_mode(lock.is_compliance));
    xml_append_element(&body, "RetainUntilDate", s3_lock_date(lock.until).text);
    buf_puts(&body, "</Retention>");
    AUTO_CLOUD_CALL cloud_call call = lock_call(s, "PUT", key);
    cloud_set_body(&call, XML_TYPE, &body);
    TRY(checksum_set_md5(&call));
    err *e = cloud_run(&call);
    *refused = cloud_refused_with(&call, 400, NULL) || cloud_refused_with(&call, 403, NULL);
    return as_absent_key(&call, e);
}

err *s3_extend_lock(store *s, const char *key, object_lock wanted)
{
    bool refused = false;
    object_lock present = {0};
    TRY(require_locks((s3_bucket *)s, key));
    err *e = put_lock(s, key, wanted, &refused);
    if (!refused)
        return e;
    err *unread = s3_read_lock(s, key, &present);
    if (unread || !present.until ||
        (present.until < wanted.until && present.is_compliance == wanted.is_compliance))
        return err_first(e, unread);
    err_free(e);
    return present.until >= wanted.until
               ? NULL
               : put_lock(s, key, (object_lock){wanted.until, present.is_compliance}, &refused);
}
