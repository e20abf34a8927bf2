/* Multipart uploads, and clearing away those that were never finished. S3 calls a piece a "part". */
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "storage/cloud/pieces.h"
#include "storage/s3/checksum.h"
#include "storage/s3/create.h"

#define ALGORITHM_HEADER "x-amz-checksum-algorithm"
#define MAX_UPLOAD_PAGES 1000

typedef struct {
    multipart base;
    char *id;
    label token;
    bool crc_acknowledged;
    atomic_bool send_crc; /* a store that was promised CRCs may insist on them without having said so */
    sent_pieces pieces;
} s3_upload;

err *s3_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    s3_bucket *bucket = (s3_bucket *)s;
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "POST", key);
    call.query = "uploads=";
    call.result = "InitiateMultipartUploadResult";
    label token;
    TRY(create_describe_object(&call, &token));
    bool with_crc = bucket->crc != CRC_UNSUPPORTED;
    cloud_set_header(&call, ALGORITHM_HEADER, with_crc ? "CRC32C" : NULL);
    err *e = cloud_run(&call);
    if (with_crc && call_may_be_unsupported(&call)) {
        err_free(e);
        with_crc = false;
        cloud_set_header(&call, ALGORITHM_HEADER, NULL);
        e = cloud_run(&call);
        if (!e)
            bucket->crc = CRC_UNSUPPORTED;
    }
    TRY(e);
    const char *id = xml_text(call.document, "UploadId");
    if (!id || !*id)
        return err_new(ERR_SYSTEM, "the store gave the upload no ID");

    s3_upload *upload = NEW(s3_upload);
    *upload = (s3_upload){.id = str_copy(id),
                          .token = token,
                          .crc_acknowledged =
                              with_crc && text_equal(http_header(&call.reply, ALGORITHM_HEADER), "CRC32C"),
                          .send_crc = with_crc,
                          .pieces = SENT_PIECES(piece_size)};
    if (upload->crc_acknowledged)
        atomic_compare_exchange_strong(&bucket->crc, &(crc_support){CRC_UNTRIED}, CRC_VERIFIED);
    *out = &upload->base;
    return NULL;
}

err *s3_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    s3_upload *upload = (s3_upload *)m;
    s3_bucket *bucket = (s3_bucket *)m->store;
    AUTO_BUF buf query = {0};
    url_add_parameter(&query, "partNumber", label_of("%u", number + 1).text);
    url_add_parameter(&query, "uploadId", upload->id);
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "PUT", m->key);
    call.query = query.data;
    call.body = buffers;
    call.body_count = count;

    label crc;
    TRY(checksum_set(&call, upload->send_crc, &crc));
    err *e = cloud_run(&call);
    if (*crc.text && call_may_be_unsupported(&call)) {
        err_free(e);
        TRY(checksum_drop_crc(&call, &crc));
        TRY(cloud_run(&call));
        upload->send_crc = false;
        bucket->crc = CRC_UNSUPPORTED;
    } else {
        TRY(e ? e : checksum_learn(&call, &crc));
    }

    const char *etag = http_header(&call.reply, "etag");
    if (!etag)
        return err_new(ERR_SYSTEM, "the store gave piece %u no ETag", number + 1);
    bool kept = upload->crc_acknowledged || http_header(&call.reply, CHECKSUM_CRC_HEADER);
    pieces_record(&upload->pieces, number,
                  (sent_piece){str_copy(etag), buffers_length(buffers, count), kept ? crc : (label){""}});
    return NULL;
}

static err *list_pieces(const s3_upload *upload, unsigned count, buf *out)
{
    TRY(pieces_check(&upload->pieces, count));
    buf_puts(out, "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (unsigned i = 0; i < count; i++) {
        const sent_piece *p = &upload->pieces.by_number.items[i];
        buf_printf(out, "<Part><PartNumber>%u</PartNumber>", i + 1);
        xml_append_element(out, "ETag", p->name);
        if (*p->crc.text)
            xml_append_element(out, "ChecksumCRC32C", p->crc.text);
        buf_puts(out, "</Part>");
    }
    buf_puts(out, "</CompleteMultipartUpload>");
    return NULL;
}

/* `body` and `query` must outlive the call. */
static err *prepare_commit(cloud_call *call, const s3_upload *upload, unsigned piece_count, buf *body,
                           buf *query)
{
    TRY(list_pieces(upload, piece_count, body));
    url_add_parameter(query, "uploadId", upload->id);
    call->query = query->data;
    call->result = "CompleteMultipartUploadResult";
    cloud_set_body(call, XML_TYPE, body);
    return NULL;
}

err *s3_multipart_commit(multipart *m, unsigned piece_count)
{
    s3_upload *upload = (s3_upload *)m;
    if (piece_count == 0) {
        /* S3 cannot finish an upload that has no pieces. */
        TRY(s3_multipart_send(m, 0, NULL, 0));
        piece_count = 1;
    }
    AUTO_BUF buf body = {0}, query = {0};
    AUTO_CLOUD_CALL cloud_call call = s3_call_new((s3_bucket *)m->store, "POST", m->key);
    TRY(prepare_commit(&call, upload, piece_count, &body, &query));
    return create_run(&call, &upload->token, NULL, m->replaces);
}

static err *try_to_overwrite(multipart *m, const struct iovec *content, bool *refused)
{
    AUTO_BUF buf body = {0}, query = {0};
    AUTO_CLOUD_CALL cloud_call call = s3_call_new((s3_bucket *)m->store, "POST", m->key);
    TRY(s3_multipart_send(m, 0, content, 1));
    TRY(prepare_commit(&call, (s3_upload *)m, 1, &body, &query));
    cloud_set_header(&call, "if-none-match", "*");
    err *e = cloud_run(&call);
    m->committed = !e;
    *refused = cloud_refused_with(&call, 412, NULL);
    return err_ignore_if(call.refused && !err_is(e, ERR_TRANSIENT), e);
}

/* Some stores, such as older Ceph, keep the condition on a whole object and not on one made of pieces. */
err *s3_probe_pieces(store *s, const char *key, const struct iovec *content, bool *refused)
{
    *refused = ((s3_bucket *)s)->keeps_piece_conditions;
    if (*refused)
        return NULL;
    multipart *m = NULL;
    err *e = multipart_begin(s, key, s->abilities.smallest_piece, &m);
    if (!e)
        e = try_to_overwrite(m, content, refused);
    multipart_free(m);
    if (err_is(e, ERR_TRANSIENT) || err_is(e, ERR_CANCELLED))
        return e;
    log_and_free(LOG_DEBUG, e);
    return NULL;
}

static err *abort_upload(s3_bucket *bucket, const char *key, const char *id)
{
    AUTO_BUF buf query = {0};
    url_add_parameter(&query, "uploadId", id);
    AUTO_CLOUD_CALL cloud_call call = s3_call_new(bucket, "DELETE", key);
    call.query = query.data;
    err *e = cloud_run(&call);
    return err_ignore_if(
        cloud_refused_with(&call, 404, "NoSuchUpload") || cloud_refused_with(&call, 404, "NoSuchKey"), e);
}

err *s3_multipart_abort(multipart *m)
{
    return abort_upload((s3_bucket *)m->store, m->key, ((s3_upload *)m)->id);
}

void s3_multipart_free(multipart *m)
{
    s3_upload *upload = (s3_upload *)m;
    pieces_free(&upload->pieces);
    free(upload->id);
    free(upload);
}

typedef struct {
    s3_bucket *bucket;
    const char *wanted; /* the start of the whole keys whose uploads go */
    bool saw_longer_key;
    bool is_amazon;
} sweep;

static err *abort_listed(sweep *s, const xml *page)
{
    for (const xml *entry = xml_child(page, "Upload"); entry; entry = xml_next(entry)) {
        const char *key = xml_text(entry, "Key"), *id = xml_text(entry, "UploadId");
        /* Without an ID the request would delete the object. */
        if (!key || !id || !*id || !text_starts_with(key, s->wanted))
            continue;
        s->saw_longer_key |= !text_equal(key, s->wanted);
        TRY(abort_upload(s->bucket, key + strlen(s->bucket->cloud.prefix), id));
    }
    return NULL;
}

static err *sweep_listing(sweep *s, const char *asked_prefix)
{
    AUTO_FREE char *key_marker = NULL, *id_marker = NULL;
    for (int pages = 0; pages < MAX_UPLOAD_PAGES; pages++) {
        AUTO_BUF buf query = {0};
        if (key_marker)
            url_add_parameter(&query, "key-marker", key_marker);
        if (*asked_prefix)
            url_add_parameter(&query, "prefix", asked_prefix);
        if (id_marker)
            url_add_parameter(&query, "upload-id-marker", id_marker);
        url_add_parameter(&query, "uploads", "");
        AUTO_CLOUD_CALL cloud_call call = s3_call_new(s->bucket, "GET", NULL);
        call.query = query.data;
        call.result = "ListMultipartUploadsResult";
        TRY(cloud_run(&call));
        s->is_amazon = text_equal(http_header(&call.reply, "server"), "AmazonS3");
        TRY(abort_listed(s, call.document));
        if (!text_equal(xml_text(call.document, "IsTruncated"), "true"))
            return NULL;
        const char *next_key = xml_text(call.document, "NextKeyMarker");
        const char *next_id = xml_text(call.document, "NextUploadIdMarker");
        if (text_equal(next_key, key_marker) && text_equal(next_id, id_marker))
            break;
        str_replace(&key_marker, str_copy(next_key));
        str_replace(&id_marker, str_copy(next_id));
    }
    return err_new(ERR_SYSTEM, "the store's list of uploads does not end");
}

err *s3_abort_uploads(store *s, const char *prefix)
{
    s3_bucket *bucket = (s3_bucket *)s;
    AUTO_FREE char *wanted = cloud_whole_key(&bucket->cloud, prefix);
    sweep progress = {.bucket = bucket, .wanted = wanted};
    TRY(sweep_listing(&progress, wanted));
    if (progress.saw_longer_key || progress.is_amazon || !*wanted)
        return NULL;
    /* MinIO takes the prefix for a whole key, and shows other uploads only in the list of the whole bucket,
     * which a policy may withhold. */
    err *e = sweep_listing(&progress, "");
    return progress.saw_longer_key ? e : err_ignore(ERR_DENIED, e);
}
