#include "backup/push/part_upload.h"

#include "storage/upload.h"

struct part_upload {
    upload *upload;
    part_index *index;
    encryptor *encryptor; /* for frames, if there is a key */
    wrapper *wrapper;     /* for a codec without frames */
};

part_upload *part_upload_new(archive *a, task_group *group, const char *key, uint64_t size_bound,
                             part_index *index)
{
    const cipher_key *secret = keyring_writer(archive_keys(a));
    part_upload *p = NEW(part_upload);
    *p = (part_upload){upload_new(archive_engine(a), archive_store(a), group, key, size_bound), index};
    if (!codec_has_frames(archive_form(a).codec)) {
        p->wrapper = wrapper_new(archive_form(a), ANY_LENGTH, upload_sink(p->upload));
    } else if (secret) {
        p->encryptor = encryptor_new(secret, upload_sink(p->upload));
        index->is_encrypted = true;
        index->cipher = encryptor_header(p->encryptor);
    }
    return p;
}

err *part_upload_frame(part_upload *p, void *block, size_t stored_size, size_t size)
{
    part_index_add_frame(p->index, stored_size, size);
    if (!p->encryptor)
        return upload_give(p->upload, block, stored_size);
    VEC_LAST(&p->index->frames)->nonce = encryptor_nonce(p->encryptor);
    err *e = sink_write(encryptor_sink(p->encryptor), block, stored_size);
    free(block);
    return e;
}

err *part_upload_bytes(part_upload *p, const void *data, size_t length)
{
    return sink_write(wrapper_sink(p->wrapper), data, length);
}

void part_upload_add_receipt(part_upload *p, const char *key, buf *content)
{
    upload_add_receipt(p->upload, key, content);
}

err *part_upload_end(part_upload *p, err *outcome, uint64_t *stored_size)
{
    if (!outcome && p->wrapper)
        outcome = wrapper_finish(p->wrapper, NULL);
    if (!outcome && p->encryptor)
        outcome = encryptor_finish(p->encryptor);
    *stored_size = upload_size(p->upload);
    outcome = upload_end(p->upload, outcome);
    wrapper_free(p->wrapper);
    encryptor_free(p->encryptor);
    free(p);
    return outcome;
}
