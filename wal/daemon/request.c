#include "wal/daemon/request.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "base/buf.h"
#include "base/mem.h"
#include "base/task.h"
#include "base/text.h"
#include "postgres/lsn.h"

#define TICK_MILLISECONDS 100

/* `*got` falls short only if the client has left. */
static err *receive(int connection, uint8_t *into, size_t length, size_t *got)
{
    for (*got = 0; *got < length;) {
        TRY(cancel_check());
        ssize_t count = recv(connection, into + *got, length - *got, MSG_DONTWAIT);
        if (count == 0)
            break;
        if (count > 0)
            *got += (size_t)count;
        else if (errno == EAGAIN || errno == EINTR)
            poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, TICK_MILLISECONDS);
        else
            return err_errno("read a request");
    }
    return NULL;
}

static size_t length_at(const uint8_t *bytes)
{
    return (size_t)bytes[0] << 8 | bytes[1];
}

static err *malformed(const char *why)
{
    return err_new(ERR_INVALID, "malformed request: %s", why);
}

static err *take_text(const uint8_t *bytes, size_t length, char **out)
{
    if (length == 0 || memchr(bytes, '\0', length))
        return malformed("a name is empty or holds a NUL");
    *out = str_copy_n((const char *)bytes, length);
    return NULL;
}

static err *parse_fetch(const uint8_t *body, size_t length, daemon_request *out)
{
    char **arguments[] = {&out->name, &out->destination};
    size_t at = 1;
    if (length == 0 || body[0] != 2)
        return malformed("a fetch takes two arguments");
    for (size_t i = 0; i < 2; i++) {
        if (length - at < 2 || length - at - 2 < length_at(body + at))
            return malformed("an argument runs past its end");
        TRY(take_text(body + at + 2, length_at(body + at), arguments[i]));
        at += 2 + length_at(body + at);
    }
    return at == length ? NULL : malformed("bytes follow its arguments");
}

err *daemon_request_read(int connection, daemon_request *out)
{
    uint8_t head[DAEMON_HEAD_SIZE];
    size_t got = 0;
    *out = (daemon_request){0};
    TRY(receive(connection, head, sizeof head, &got));
    if (got < sizeof head)
        return got == 0 ? NULL : malformed("it is cut short");
    if (head[0] != DAEMON_CHECK && head[0] != DAEMON_PUSH && head[0] != DAEMON_FETCH)
        return malformed("its type is unknown");
    if (length_at(head + 1) < sizeof head)
        return malformed("its length is below 3");
    size_t length = length_at(head + 1) - sizeof head;
    AUTO_FREE uint8_t *body = mem_alloc(length + 1);
    TRY(receive(connection, body, length, &got));
    if (got < length)
        return malformed("it is cut short");
    out->type = (char)head[0];
    /* The walg_archive module always sends a segment's length, so rubbish follows a shorter name's end. */
    if (out->type == DAEMON_PUSH && length == SEGMENT_NAME_LENGTH)
        length = strnlen((const char *)body, length);
    if (out->type == DAEMON_PUSH)
        return take_text(body, length, &out->name);
    return out->type == DAEMON_FETCH ? parse_fetch(body, length, out) : NULL;
}

void daemon_request_free(daemon_request *request)
{
    free(request->name);
    free(request->destination);
}

void daemon_reply(int connection, char answer, const err *failure)
{
    AUTO_BUF buf reply = {0};
    buf_putc(&reply, answer);
    if (failure)
        buf_puts(&reply, err_message(failure));
    if (failure && err_advice(failure))
        buf_printf(&reply, "\nHINT: %s", err_advice(failure));
    AUTO_FREE char *safe = text_printable(buf_text(&reply));
    /* A client that has left needs no reply. */
    send(connection, safe, strlen(safe), MSG_NOSIGNAL | MSG_DONTWAIT);
}
