#include "backup/push/part_upload.h"

#include "storage/upload.h"

struct part_upload {
    upload *upload;
    shared_part *shared; /* may be NULL */
    part_index *index;
    encryptor *encryptor; /* for frames, if there is a key */
    wrapper *wrapper;     /* for a codec without frames */
    bool is_sealed;
};

static err *send_bytes(void *context, const void *data, size_t length)
{
    part_upload *p = context;
    shared_part_write(p->shared, data, length);
    return sink_write(upload_sink(p->upload), data, length);
}

/* `unframed` is the form of a part that has no frames, or NULL. */
static part_upload *begin(archive *a, upload *u, shared_part *shared, const envelope *unframed,
                          part_index *index)
{
    const cipher_key *secret = keyring_writer(archive_keys(a));
    part_upload *p = NEW(part_upload);
    *p = (part_upload){u, shared, index};
    if (unframed) {
        p->wrapper = wrapper_new(*unframed, ANY_LENGTH, (sink){send_bytes, p});
    } else if (secret) {
        p->encryptor = encryptor_new(secret, (sink){send_bytes, p});
        index->is_encrypted = true;
        index->cipher = encryptor_header(p->encryptor);
    }
    return p;
}

part_upload *part_upload_new(archive *a, followers *others, task_group *group, const char *key,
                             uint64_t size_bound, part_index *index)
{
    envelope form = archive_form(a);
    return begin(a, upload_new(archive_engine(a), archive_store(a), group, key, size_bound),
                 shared_part_new(others, key, size_bound), codec_has_frames(form.codec) ? NULL : &form,
                 index);
}

part_upload *part_upload_of_packed(archive *a, task_group *group, const char *key, uint64_t size_bound,
                                   bool has_frames, part_index *index)
{
    envelope form = archive_form_in(a, CODEC_NONE);
    return begin(a, upload_new(archive_engine(a), archive_store(a), group, key, size_bound), NULL,
                 has_frames ? NULL : &form, index);
}

err *part_upload_frame(part_upload *p, void *block, size_t stored_size, size_t size)
{
    part_index_add_frame(p->index, stored_size, size);
    if (!p->encryptor) {
        shared_part_write(p->shared, block, stored_size);
        return upload_give(p->upload, block, stored_size);
    }
    VEC_LAST(&p->index->frames)->nonce = encryptor_nonce(p->encryptor);
    err *e = sink_write(encryptor_sink(p->encryptor), block, stored_size);
    free(block);
    return e;
}

err *part_upload_bytes(part_upload *p, const void *data, size_t length)
{
    return sink_write(wrapper_sink(p->wrapper), data, length);
}

err *part_upload_seal(part_upload *p)
{
    if (!p->encryptor || p->is_sealed)
        return NULL;
    p->is_sealed = true;
    TRY(encryptor_finish(p->encryptor));
    p->index->cipher = encryptor_header(p->encryptor);
    return NULL;
}

void part_upload_add_receipt(part_upload *p, const char *key, buf *content)
{
    upload_add_receipt(p->upload, key, content);
}

err *part_upload_end(part_upload *p, err *outcome, uint64_t *stored_size)
{
    if (!outcome && p->wrapper)
        outcome = wrapper_finish(p->wrapper, NULL);
    if (!outcome)
        outcome = part_upload_seal(p);
    shared_part_end(p->shared, !outcome);
    *stored_size = upload_size(p->upload);
    outcome = upload_end(p->upload, outcome);
    wrapper_free(p->wrapper);
    encryptor_free(p->encryptor);
    free(p);
    return outcome;
}
