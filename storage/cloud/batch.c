#include "storage/cloud/batch.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "storage/cloud/creation.h"

#define NO_REQUEST SIZE_MAX

/* Azure repeats the request's ID, and Google answers "<response-ID>". */
static size_t request_named(char *content_id)
{
    char *digits = content_id + strcspn(content_id, TEXT_DIGITS);
    digits[strcspn(digits, ">")] = '\0';
    uint64_t number = 0;
    return err_succeeded(parse_number(digits, &number)) ? number : NO_REQUEST;
}

void batch_read_reply(char *reply, bool *gone, size_t count)
{
    size_t request = NO_REQUEST;
    for (char *line; (line = text_next_line(&reply));) {
        if (text_starts_with(line, "--")) {
            request = NO_REQUEST;
        } else if (strncasecmp(line, "content-id:", strlen("content-id:")) == 0) {
            request = request_named(line);
        } else if (text_starts_with(line, "HTTP/") && request < count) {
            long status = strtol(line + strcspn(line, " "), NULL, 10);
            gone[request] = status / 100 == 2 || status == 404;
            request = NO_REQUEST;
        }
    }
}

/* The requests inside may be signed, so each attempt writes them anew. */
static err *attempt(cloud_call *call, const batch_form *form, char *const *keys, size_t count)
{
    AUTO_BUF buf body = {0};
    label boundary = label_of("batch_%s", creation_new_token().text);
    for (size_t i = 0; i < count; i++) {
        buf_printf(&body,
                   "--%s\r\nContent-Type: application/http\r\nContent-Transfer-Encoding: binary\r\n"
                   "Content-ID: %zu\r\n\r\n",
                   boundary.text, i);
        TRY(form->append_request(call, keys[i], &body));
        buf_puts(&body, "\r\n");
    }
    buf_printf(&body, "--%s--\r\n", boundary.text);
    AUTO_FREE char *type = str_format("multipart/mixed; boundary=%s", boundary.text);
    cloud_set_body(call, type, &body);
    return cloud_attempt(call);
}

/* A refused batch confirms nothing. If the cause concerns the objects, their own requests name it. */
static err *remove_together(cloud_store *cloud, const batch_form *form, char *const *keys, size_t count,
                            bool *gone)
{
    AUTO_CLOUD_CALL cloud_call call = cloud_call_new(cloud, "POST", NULL);
    call.path = form->path;
    call.query = form->query;
    err *e = NULL;
    do
        e = attempt(&call, form, keys, count);
    while (cloud_retry_after(&call, &e));
    if (!e && call.reply.body.data)
        batch_read_reply(call.reply.body.data, gone, count);
    return err_ignore_if(call.refused && !err_is(e, ERR_TRANSIENT), e);
}

err *batch_remove(cloud_store *cloud, const batch_form *form, const strings *keys)
{
    for (size_t start = 0; start < keys->count; start += form->most) {
        size_t size = MIN(keys->count - start, form->most);
        AUTO_FREE bool *gone = mem_zeroed(size, sizeof *gone);
        if (size > 1)
            TRY(remove_together(cloud, form, keys->items + start, size, gone));
        for (size_t i = 0; i < size; i++)
            if (!gone[i])
                TRY(err_wrap(form->remove_one(cloud, keys->items[start + i]), "\"%s\"",
                             keys->items[start + i]));
    }
    return NULL;
}
