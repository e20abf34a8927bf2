/*
 * Writing blobs: whole, as blocks, or as a copy.
 *
 * All who upload to one name share its loose blocks, so each block's ID holds the writer's token. The first
 * commit drops the blocks of the others. No request abandons blocks: Azure drops them after seven days, and
 * deleting the name to be rid of them could delete a rival's blob.
 */
#include <endian.h>
#include <string.h>

#include "base/task.h"
#include "base/text.h"
#include "storage/azure/container.h"
#include "storage/azure/crc64.h"
#include "storage/cloud/creation.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/pieces.h"
#include "storage/cloud/spare_copy.h"

#define COPY_POLL_SECONDS 0.5
/* Azure allows 8 KB for the names and values of all metadata. */
#define LONGEST_SPARE_COPY 7000

typedef struct {
    multipart base;
    label token;
    sent_pieces pieces;
} azure_upload;

/* Credentials for one container may not be told. Then a listing shows it, later. */
static err *require_flat_namespace(azure_container *container)
{
    if (container->is_known_flat || container->cloud.base.conditional_writes_trusted)
        return NULL;
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(&container->cloud, "GET", NULL);
    call.query = "comp=properties&restype=account";
    err *e = cloud_run(&call);
    TRY(err_ignore_if(call.refused && !err_is(e, ERR_TRANSIENT), e));
    if (text_equal(http_header(&call.reply, "x-ms-is-hns-enabled"), "true"))
        return azure_refuse_hierarchy();
    container->is_known_flat = true;
    return NULL;
}

static err *follow_rules(cloud_call *call)
{
    static const struct {
        const char *class, *tier;
    } tiers[] = {{"HOT", "Hot"}, {"COOL", "Cool"}, {"COLD", "Cold"}};
    AUTO_OBJECT_RULES object_rules rules = {0};
    TRY(cloud_rules_for(call->cloud, call->key, &rules));
    if (rules.is_record && call->body_count > 0 && !call->query) {
        AUTO_FREE char *copy = spare_copy_make(call->body, call->body_count, LONGEST_SPARE_COPY);
        cloud_set_header(call, AZURE_SPARE_COPY_HEADER, copy);
    }
    /* STANDARD is what the other clouds call their default. */
    if (!rules.storage_class || text_equal(rules.storage_class, "STANDARD"))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(tiers); i++) {
        if (text_equal(rules.storage_class, tiers[i].class)) {
            cloud_set_header(call, "x-ms-access-tier", tiers[i].tier);
            return NULL;
        }
    }
    return err_hint(err_new(ERR_INVALID, "the storage class %s is no tier of Azure that can be read at once",
                            rules.storage_class),
                    "give HOT, COOL or COLD as the storage class");
}

static err *describe_blob(cloud_call *call, const label *token)
{
    TRY(require_flat_namespace((azure_container *)call->cloud));
    cloud_set_header(call, AZURE_WRITER_HEADER, token->text);
    return follow_rules(call);
}

static void set_checksum(cloud_call *call)
{
    uint64_t crc = 0;
    for (size_t i = 0; i < call->body_count; i++)
        crc = crc64(crc, call->body[i].iov_base, call->body[i].iov_len);
    crc = htole64(crc);
    cloud_set_header(call, "x-ms-content-crc64", base64_label(&crc, sizeof crc).text);
}

static err *react(cloud_creation *c, err **refusal)
{
    const cloud_call *call = c->call;
    c->done = !*refusal;
    if (c->conditional && (cloud_refused_with(call, 409, "BlobAlreadyExists") ||
                           cloud_refused_with(call, 412, "ConditionNotMet"))) {
        *refusal = err_as(ERR_TRANSIENT, *refusal);
        TRY(creation_look(c));
        return c->done || call->query ? NULL : err_new(ERR_CHANGED, "the name is taken, but not by a blob");
    }
    /* Credentials that may only create, and a policy that forbids changes, object before the condition does.
     */
    if (cloud_refused_with(call, 400, "InvalidBlockList") ||
        cloud_refused_with(call, 403, "UnauthorizedBlobOverwrite") ||
        (c->conditional && cloud_refused_with(call, 409, NULL)))
        return creation_look(c);
    return NULL;
}

static err *create(cloud_call *call, const label *token, bool overwrite)
{
    TRY(describe_blob(call, token));
    set_checksum(call);
    cloud_set_header(call, "if-none-match", overwrite ? NULL : "*");
    return creation_run(&(cloud_creation){call, token, !overwrite}, react);
}

static err *write_as_block(store *s, const char *key, const struct iovec *buffers, size_t count)
{
    azure_upload upload = {.base = {s, (char *)key}, .token = creation_new_token(), .pieces = SENT_PIECES(0)};
    err *e = azure_multipart_send(&upload.base, 0, buffers, count);
    if (!e)
        e = azure_multipart_commit(&upload.base, 1);
    pieces_free(&upload.pieces);
    return e;
}

err *azure_write(store *s, const char *key, const struct iovec *buffers, size_t count, bool overwrite)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)s, "PUT", key);
    call.body = buffers;
    call.body_count = count;
    cloud_set_header(&call, "x-ms-blob-type", "BlockBlob");
    label token = creation_new_token();
    err *e = create(&call, &token, overwrite);
    if (!err_is(e, ERR_CHANGED))
        return e;
    /* Azurite, at least, takes the loose blocks of a killed upload for a blob, unless blocks replace them. */
    err_free(e);
    return write_as_block(s, key, buffers, count);
}

err *azure_multipart_begin(store *s, const char *key, size_t piece_size, multipart **out)
{
    /* A tier that will be refused should not cost an upload first. */
    AUTO_CLOUD_CALL cloud_call only_checked = cloud_call_new((cloud_store *)s, "PUT", key);
    TRY(follow_rules(&only_checked));
    azure_upload *upload = NEW(azure_upload);
    *upload = (azure_upload){.token = creation_new_token(), .pieces = SENT_PIECES(piece_size)};
    *out = &upload->base;
    return NULL;
}

/* All IDs of a blob must have one length. WAL-G's have 64 bytes, and it may have left some behind. */
static char *block_id(const azure_upload *upload, unsigned number)
{
    AUTO_FREE char *plain = str_format("%s%032u", upload->token.text, number);
    buf id = {0};
    base64_append(&id, plain, strlen(plain));
    return buf_take(&id);
}

err *azure_multipart_send(multipart *m, unsigned number, const struct iovec *buffers, size_t count)
{
    azure_upload *upload = (azure_upload *)m;
    AUTO_FREE char *id = block_id(upload, number);
    AUTO_BUF buf query = {0};
    url_add_parameter(&query, "blockid", id);
    url_add_parameter(&query, "comp", "block");
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)m->store, "PUT", m->key);
    call.query = query.data;
    call.body = buffers;
    call.body_count = count;
    set_checksum(&call);
    uint64_t size = buffers_length(buffers, count);
    /* Azure takes no empty block. */
    if (size > 0)
        TRY(cloud_run(&call));
    pieces_record(&upload->pieces, number, (sent_piece){str_copy(id), size});
    return NULL;
}

err *azure_multipart_commit(multipart *m, unsigned piece_count)
{
    azure_upload *upload = (azure_upload *)m;
    TRY(pieces_check(&upload->pieces, piece_count));
    AUTO_BUF buf body = {0};
    buf_puts(&body, "<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>");
    for (unsigned i = 0; i < piece_count; i++)
        if (upload->pieces.by_number.items[i].size > 0)
            xml_append_element(&body, "Latest", upload->pieces.by_number.items[i].name);
    buf_puts(&body, "</BlockList>");
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)m->store, "PUT", m->key);
    call.query = "comp=blocklist";
    cloud_set_body(&call, "application/xml", &body);
    return create(&call, &upload->token, m->replaces);
}

void azure_multipart_free(multipart *m)
{
    pieces_free(&((azure_upload *)m)->pieces);
    free(m);
}

/* Within an account a copy is usually done at once, but Azure may go on with it after its reply. */
static err *await_copy(cloud_call *call)
{
    for (;;) {
        const char *status = http_header(&call->reply, "x-ms-copy-status");
        if (text_equal(status, "success"))
            return NULL;
        if (!text_equal(status, "pending"))
            return err_new(ERR_SYSTEM, "the copy ended as \"%.40s\"", status ? status : "");
        TRY(cancel_sleep(COPY_POLL_SECONDS));
        cloud_call look = cloud_call_new(call->cloud, "HEAD", call->key);
        cloud_call_free(call);
        *call = look;
        TRY(cloud_run(call));
    }
}

err *azure_copy_version(store *s, const char *from, const char *version, const char *to)
{
    const azure_container *container = (azure_container *)s;
    AUTO_BUF buf of_version = {0};
    if (version)
        url_add_parameter(&of_version, "versionid", version);
    AUTO_URL url address = azure_address(container, from);
    AUTO_FREE char *query = azure_whole_query(container, of_version.data);
    AUTO_FREE char *source = url_text(&address, query);
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new((cloud_store *)s, "PUT", to);
    label token = creation_new_token();
    TRY(describe_blob(&call, &token));
    cloud_set_header(&call, "x-ms-copy-source", source);
    TRY(cloud_run(&call));
    return await_copy(&call);
}
