/*
 * Uploads in pieces. Google's own multipart uploads cannot refuse an existing name, but composing can. So
 * each piece is an object, named GCS_PIECES_FOLDER, the key, "/" and a random token, and the commit joins
 * them.
 *
 * One request joins 32 objects, so more are first joined into larger pieces. Each request also deletes what
 * it has joined, which alone spares the pieces from soft delete and from the fees for deleting early. A
 * repeat after a lost reply then finds its sources gone, and recognises its result by the token.
 */
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "storage/cloud/creation.h"
#include "storage/cloud/pieces.h"
#include "storage/gcs/bucket.h"

#define MOST_SOURCES 32

typedef struct {
    multipart base;
    label token;
    json_t *description; /* of the pieces too, since the result takes their storage class */
    sent_pieces pieces;
    strings temporary; /* under the pieces' lock; each key that a request may have created */
} gcs_upload_in_pieces;

err *gcs_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    label token = creation_new_token();
    json_t *description = NULL;
    TRY(gcs_describe_object((cloud_store *)s, key, &token, &description));
    gcs_upload_in_pieces *upload = NEW(gcs_upload_in_pieces);
    *upload =
        (gcs_upload_in_pieces){.token = token, .description = description, .pieces = SENT_PIECES(piece_size)};
    *out = &upload->base;
    return NULL;
}

/* The string lives as long as the upload. */
static const char *new_temporary_key(gcs_upload_in_pieces *upload)
{
    char *key = str_format(GCS_PIECES_FOLDER "%s/%s", upload->base.key, creation_new_token().text);
    pthread_mutex_lock(&upload->pieces.lock);
    strings_add(&upload->temporary, key);
    pthread_mutex_unlock(&upload->pieces.lock);
    return key;
}

err *gcs_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    gcs_upload_in_pieces *upload = (gcs_upload_in_pieces *)m;
    const char *key = new_temporary_key(upload);
    TRY(gcs_upload((cloud_store *)m->store, key, upload->description, &upload->token, buffers, count, false));
    pieces_record(&upload->pieces, number, (sent_piece){str_copy(key), buffers_length(buffers, count)});
    return NULL;
}

typedef struct {
    cloud_creation creation;
    json_t *request;
    buf body;
} joining;

static void write_request(joining *j)
{
    buf_truncate(&j->body, 0);
    json_print(j->request, 0, &j->body);
    cloud_set_body(j->creation.call, "application/json", &j->body);
}

static err *react(cloud_creation *c, err **refusal)
{
    joining *j = (joining *)c;
    const cloud_call *call = c->call;
    c->done = !*refusal;
    if (c->conditional && cloud_refused_with(call, 412, NULL)) {
        *refusal = err_as(ERR_TRANSIENT, *refusal);
        return creation_look(c);
    }
    if (cloud_refused_with(call, 404, NULL)) {
        TRY(creation_look(c));
        return c->done
                   ? NULL
                   : err_hint(
                         err_new(ERR_SYSTEM, "a piece of the upload is gone"),
                         "another process or a lifecycle rule abandoned the upload; run the command again");
    }
    /* The credentials, or the bucket's retention policy, may allow everything but the deleting. */
    if (cloud_refused_with(call, 403, NULL) && json_object_del(j->request, "deleteSourceObjects") == 0) {
        write_request(j);
        err_free(*refusal);
        *refusal = NULL;
    }
    return NULL;
}

static err *join(gcs_upload_in_pieces *upload, const sent_piece *sources, size_t count, const char *key,
                 bool overwrite, uint64_t *size)
{
    cloud_store *cloud = (cloud_store *)upload->base.store;
    AUTO_JSON json_t *request = json_pack("{sO s[] sb}", "destination", upload->description, "sourceObjects",
                                          "deleteSourceObjects", true);
    *size = 0;
    for (size_t i = 0; i < count; i++) {
        AUTO_FREE char *name = cloud_whole_key(cloud, sources[i].name);
        json_array_append_new(json_object_get(request, "sourceObjects"), json_pack("{ss}", "name", name));
        *size += sources[i].size;
    }
    AUTO_BUF buf path = {0};
    buf_puts(&path, "/storage/v1");
    gcs_append_object(&path, cloud, key);
    buf_puts(&path, "/compose");
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "POST", key);
    call.path = path.data;
    call.query = overwrite ? NULL : "ifGenerationMatch=0";
    call.result = "storage#object";
    joining j = {{&call, &upload->token, !overwrite}, request};
    write_request(&j);
    err *e = creation_run(&j.creation, react);
    buf_free(&j.body);
    uint64_t stated = 0;
    if (!e && gcs_member_number(call.json, "size", &stated) && stated != *size)
        return err_new(ERR_CORRUPT, "the store joined %ju bytes into %ju", (uintmax_t)*size,
                       (uintmax_t)stated);
    return e;
}

/* Replaces each run of pieces by one that holds them all, and says how many that leaves. */
static err *join_runs(gcs_upload_in_pieces *upload, unsigned *count)
{
    unsigned joined = 0;
    for (unsigned first = 0; first < *count; first += MOST_SOURCES) {
        const char *key = new_temporary_key(upload);
        uint64_t size = 0;
        TRY(join(upload, upload->pieces.by_number.items + first, MIN(*count - first, MOST_SOURCES), key,
                 false, &size));
        pieces_record(&upload->pieces, joined++, (sent_piece){str_copy(key), size});
    }
    *count = joined;
    return NULL;
}

err *gcs_multipart_commit(multipart *m, unsigned piece_count)
{
    gcs_upload_in_pieces *upload = (gcs_upload_in_pieces *)m;
    if (piece_count == 0)
        return gcs_upload((cloud_store *)m->store, m->key, upload->description, &upload->token, NULL, 0,
                          m->replaces);
    TRY(pieces_check(&upload->pieces, piece_count));
    while (piece_count > MOST_SOURCES)
        TRY(join_runs(upload, &piece_count));
    TRY(join(upload, upload->pieces.by_number.items, piece_count, m->key, m->replaces, &(uint64_t){0}));
    /* No reply says whether the sources were deleted. */
    log_and_free(LOG_WARNING, err_wrap(gcs_multipart_abort(m), "remove the pieces of \"%s\"", m->key));
    return NULL;
}

err *gcs_multipart_abort(multipart *m)
{
    return gcs_remove(m->store, &((gcs_upload_in_pieces *)m)->temporary);
}

void gcs_multipart_free(multipart *m)
{
    gcs_upload_in_pieces *upload = (gcs_upload_in_pieces *)m;
    json_decref(upload->description);
    pieces_free(&upload->pieces);
    strings_free(&upload->temporary);
    free(upload);
}

err *gcs_abort_uploads(store *s, const char *prefix)
{
    AUTO_FREE char *of_pieces = str_format(GCS_PIECES_FOLDER "%s", prefix);
    return store_remove_under(s, of_pieces);
}
