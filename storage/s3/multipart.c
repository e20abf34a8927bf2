/* Multipart uploads, and clearing away those that were never finished. S3 calls a piece a "part". */
#include <string.h>

#include "base/text.h"
#include "storage/s3/checksum.h"
#include "storage/s3/create.h"

#define ALGORITHM_HEADER "x-amz-checksum-algorithm"
#define MAX_UPLOAD_PAGES 1000

typedef struct {
    char *etag; /* NULL until the piece is sent */
    uint64_t size;
    label crc; /* empty unless the store keeps it */
} piece;

typedef struct {
    multipart base;
    char *id;
    label token;
    size_t piece_size;
    bool crc_acknowledged;
    atomic_bool send_crc; /* a store that was promised CRCs may insist on them without having said so */
    pthread_mutex_t lock;
    VEC(piece) pieces; /* under `lock`; by number */
} s3_upload;

err *s3_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    s3_bucket *bucket = (s3_bucket *)s;
    AUTO_CALL s3_call call = call_new(bucket, "POST", key);
    call.query = "uploads=";
    call.result = "InitiateMultipartUploadResult";
    label token;
    TRY(create_describe_object(&call, &token));
    bool with_crc = bucket->crc != CRC_UNSUPPORTED;
    call_set_header(&call, ALGORITHM_HEADER, with_crc ? "CRC32C" : NULL);
    err *e = call_run(&call);
    if (with_crc && call_may_be_unsupported(&call)) {
        err_free(e);
        with_crc = false;
        call_set_header(&call, ALGORITHM_HEADER, NULL);
        e = call_run(&call);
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
                          .piece_size = piece_size,
                          .crc_acknowledged =
                              with_crc && text_equal(http_header(&call.reply, ALGORITHM_HEADER), "CRC32C"),
                          .send_crc = with_crc,
                          .lock = PTHREAD_MUTEX_INITIALIZER};
    if (upload->crc_acknowledged)
        atomic_compare_exchange_strong(&bucket->crc, &(crc_support){CRC_UNTRIED}, CRC_VERIFIED);
    *out = &upload->base;
    return NULL;
}

static void record_piece(s3_upload *upload, unsigned number, piece sent)
{
    pthread_mutex_lock(&upload->lock);
    while (upload->pieces.count <= number)
        VEC_PUSH(&upload->pieces, (piece){0});
    free(upload->pieces.items[number].etag);
    upload->pieces.items[number] = sent;
    pthread_mutex_unlock(&upload->lock);
}

err *s3_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    s3_upload *upload = (s3_upload *)m;
    s3_bucket *bucket = (s3_bucket *)m->store;
    AUTO_BUF buf query = {0};
    url_add_parameter(&query, "partNumber", label_of("%u", number + 1).text);
    url_add_parameter(&query, "uploadId", upload->id);
    AUTO_CALL s3_call call = call_new(bucket, "PUT", m->key);
    call.query = query.data;
    call.body = buffers;
    call.body_count = count;

    label crc;
    TRY(checksum_set(&call, upload->send_crc, &crc));
    err *e = call_run(&call);
    if (*crc.text && call_may_be_unsupported(&call)) {
        err_free(e);
        TRY(checksum_drop_crc(&call, &crc));
        TRY(call_run(&call));
        upload->send_crc = false;
        bucket->crc = CRC_UNSUPPORTED;
    } else {
        TRY(e ? e : checksum_learn(&call, &crc));
    }

    const char *etag = http_header(&call.reply, "etag");
    if (!etag)
        return err_new(ERR_SYSTEM, "the store gave piece %u no ETag", number + 1);
    bool kept = upload->crc_acknowledged || http_header(&call.reply, CHECKSUM_CRC_HEADER);
    record_piece(upload, number,
                 (piece){str_copy(etag), buffers_length(buffers, count), kept ? crc : (label){""}});
    return NULL;
}

/* S3 would join whichever pieces it is told of, so a gap or a short piece must be caught here. */
static err *list_pieces(const s3_upload *upload, unsigned count, buf *out)
{
    buf_puts(out, "<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">");
    for (unsigned i = 0; i < count; i++) {
        const piece *p = i < upload->pieces.count ? &upload->pieces.items[i] : NULL;
        if (!p || !p->etag)
            return err_new(ERR_INVALID, "piece %u was never sent", i + 1);
        if (i + 1 < count && p->size != upload->piece_size)
            return err_new(ERR_INVALID, "piece %u has %ju bytes, not %zu", i + 1, (uintmax_t)p->size,
                           upload->piece_size);
        buf_printf(out, "<Part><PartNumber>%u</PartNumber>", i + 1);
        xml_append_element(out, "ETag", p->etag);
        if (*p->crc.text)
            xml_append_element(out, "ChecksumCRC32C", p->crc.text);
        buf_puts(out, "</Part>");
    }
    buf_puts(out, "</CompleteMultipartUpload>");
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
    TRY(list_pieces(upload, piece_count, &body));
    url_add_parameter(&query, "uploadId", upload->id);
    AUTO_CALL s3_call call = call_new((s3_bucket *)m->store, "POST", m->key);
    call.query = query.data;
    call.result = "CompleteMultipartUploadResult";
    call_set_xml_body(&call, &body);
    return create_run(&call, &upload->token, NULL, m->replaces);
}

static err *abort_upload(s3_bucket *bucket, const char *key, const char *id)
{
    AUTO_BUF buf query = {0};
    url_add_parameter(&query, "uploadId", id);
    AUTO_CALL s3_call call = call_new(bucket, "DELETE", key);
    call.query = query.data;
    err *e = call_run(&call);
    return err_ignore_if(
        call_refused_with(&call, 404, "NoSuchUpload") || call_refused_with(&call, 404, "NoSuchKey"), e);
}

err *s3_multipart_abort(multipart *m)
{
    return abort_upload((s3_bucket *)m->store, m->key, ((s3_upload *)m)->id);
}

void s3_multipart_free(multipart *m)
{
    s3_upload *upload = (s3_upload *)m;
    VEC_EACH (p, &upload->pieces)
        free(p->etag);
    VEC_FREE(&upload->pieces);
    pthread_mutex_destroy(&upload->lock);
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
        TRY(abort_upload(s->bucket, key + strlen(s->bucket->prefix), id));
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
        AUTO_CALL s3_call call = call_new(s->bucket, "GET", NULL);
        call.query = query.data;
        call.result = "ListMultipartUploadsResult";
        TRY(call_run(&call));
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
    AUTO_FREE char *wanted = str_format("%s%s", bucket->prefix, prefix);
    sweep progress = {.bucket = bucket, .wanted = wanted};
    TRY(sweep_listing(&progress, wanted));
    if (progress.saw_longer_key || progress.is_amazon || !*wanted)
        return NULL;
    /* MinIO takes the prefix for a whole key, and shows other uploads only in the list of the whole bucket,
     * which a policy may withhold. */
    err *e = sweep_listing(&progress, "");
    return progress.saw_longer_key ? e : err_ignore(ERR_DENIED, e);
}
