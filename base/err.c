#include "base/err.h"

#include <errno.h>
#include <string.h>

#include "base/mem.h"

struct err {
    err_kind kind;
    bool is_full;
    int system_code;
    char *message, *hint, *object;
};

static err *make(err_kind kind, char *message)
{
    err *e = NEW(err);
    e->kind = kind;
    e->message = message;
    return e;
}

err *err_new(err_kind kind, const char *format, ...)
{
    return make(kind, STR_OF_ARGUMENTS(format));
}

err *err_errno(const char *format, ...)
{
    int code = errno;
    AUTO_FREE char *action = STR_OF_ARGUMENTS(format);

    err_kind kind = ERR_SYSTEM;
    if (code == ENOENT)
        kind = ERR_NOT_FOUND;
    else if (code == EEXIST)
        kind = ERR_CONFLICT;
    else if (code == EACCES || code == EPERM)
        kind = ERR_DENIED;
    char text[128];
    err *e = make(kind, str_format("%s: %s", action, strerror_r(code, text, sizeof text)));
    e->is_full = code == ENOSPC || code == EDQUOT;
    return err_with_system_code(e, code);
}

err *err_wrap(err *e, const char *format, ...)
{
    if (!e)
        return NULL;
    AUTO_FREE char *context = STR_OF_ARGUMENTS(format);
    str_replace(&e->message, str_format("%s: %s", context, e->message));
    return e;
}

err *err_hint(err *e, const char *format, ...)
{
    if (!e || e->hint || e->kind == ERR_CANCELLED)
        return e;
    e->hint = STR_OF_ARGUMENTS(format);
    return e;
}

err *err_as(err_kind kind, err *e)
{
    if (e && e->kind != ERR_CANCELLED)
        e->kind = kind;
    return e;
}

err *err_first(err *first, err *second)
{
    if (!first)
        return second;
    err_free(second);
    return first;
}

err *err_ignore(err_kind kind, err *e)
{
    return err_ignore_if(err_is(e, kind), e);
}

err *err_ignore_if(bool condition, err *e)
{
    if (!condition)
        return e;
    err_free(e);
    return NULL;
}

bool err_succeeded(err *e)
{
    bool is_success = !e;
    err_free(e);
    return is_success;
}

bool err_is(const err *e, err_kind kind)
{
    return e && e->kind == kind;
}

err *err_as_full(err *e)
{
    if (e)
        e->is_full = true;
    return e;
}

err_kind err_kind_of(const err *e)
{
    return e ? e->kind : 0;
}

bool err_is_full(const err *e)
{
    return e && e->is_full;
}

int err_system_code(const err *e)
{
    return e ? e->system_code : 0;
}

err *err_with_system_code(err *e, int code)
{
    if (e)
        e->system_code = code;
    return e;
}

const char *err_object(const err *e)
{
    return e ? e->object : NULL;
}

err *err_about(err *e, const char *key)
{
    if (e && !e->object)
        e->object = str_copy(key);
    return e;
}

const char *err_message(const err *e)
{
    return e->message;
}

const char *err_advice(const err *e)
{
    return e->hint;
}

void err_free(err *e)
{
    if (!e)
        return;
    free(e->message);
    free(e->hint);
    free(e->object);
    free(e);
}
