/* The parsers of what Google, Azure and their login services answer, beyond JSON and XML themselves. */
#include "storage/azure/container.h"
#include "storage/cloud/encoding.h"
#include "storage/cloud/oauth.h"
#include "storage/gcs/bucket.h"
#include "tests/fuzz/target.h"

SEEDS(
    reply_seeds, "--r\r\nContent-ID: <response-1>\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n--r--\r\n",
    "YWJjZA==",
    "{\"access_token\":\"t\",\"expires_in\":\"60\",\"expires_on\":9,\"expireTime\":\"2026-01-31T09:30:00Z\"}",
    "{\"size\":\"9\",\"timeCreated\":\"2026-01-31T09:30:00.25Z\"}",
    "<Blob><Properties><Content-Length>9</Content-Length><Last-Modified>Sat, 31 Jan 2026 09:30:00 GMT"
    "</Last-Modified></Properties></Blob>")

static void parse_reply(buf *input)
{
    AUTO_CREDENTIALS credentials token = {0};
    if (err_succeeded(token_parse(input, 0, 0, &token)))
        require(http_is_word(token.token) && token.expires >= 0);
    AUTO_BUF buf bytes = {0};
    require(!base64_decode(input->data, &bytes) || bytes.length < input->length);
    AUTO_JSON json_t *item = NULL;
    AUTO_XML xml *blob = NULL;
    if (err_succeeded(json_parse(input, &item)))
        err_free(gcs_read_details(item, &(uint64_t){0}, &(instant){0}));
    if (err_succeeded(xml_parse(input, &blob)))
        err_free(azure_read_details(blob, &(uint64_t){0}, &(instant){0}));
    bool gone[3] = {0};
    batch_read_reply(input->data, gone, COUNT_OF(gone));
}

const fuzz_target cloud_targets[] = {{"cloud-reply", parse_reply, reply_seeds}, {0}};
