#include "postgres/conf_values.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

#define BLANKS " \t\r\n\f\v"
#define LARGEST_AMOUNT 1e18

bool conf_is_on(const char *value)
{
    size_t length = strlen(value);
    return length > 0 && (strncasecmp(value, "true", length) == 0 || strncasecmp(value, "yes", length) == 0 ||
                          strcasecmp(value, "on") == 0 || text_equal(value, "1"));
}

uint64_t conf_memory(const char *value, uint64_t unit)
{
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    char *rest = NULL;
    double amount = (double)strtoll(value, &rest, 0);
    if (*rest == '.' || *rest == 'e' || *rest == 'E')
        amount = strtod(value, &rest);
    AUTO_FREE char *copy = str_copy(rest);
    const char *suffix = text_trim(copy);
    double scale = *suffix ? 0 : (double)unit;
    for (size_t i = 0; i < COUNT_OF(units); i++)
        if (text_equal(suffix, units[i]))
            scale = (double)((uint64_t)1 << 10 * i);
    return amount * scale > 0 ? (uint64_t)MIN(amount * scale, LARGEST_AMOUNT) : 0;
}

label conf_format_memory(uint64_t bytes)
{
    return bytes >= MIB ? label_of("%" PRIu64 "MB", bytes / MIB) : label_of("%" PRIu64 "kB", bytes / KIB);
}

/* Leaves `*at` after the closing quote. */
static char *take_quoted(const char **at)
{
    buf item = {0};
    for ((*at)++; **at && (**at != '"' || *++*at == '"'); (*at)++)
        buf_putc(&item, **at);
    return buf_take(&item);
}

void conf_split_list(const char *value, strings *items)
{
    for (const char *at = value; *(at += strspn(at, BLANKS ",")); at += strcspn(at, ",")) {
        AUTO_FREE char *plain = *at == '"' ? NULL : str_copy_n(at, strcspn(at, ","));
        strings_add(items, plain ? str_copy(text_trim(plain)) : take_quoted(&at));
    }
}

char *conf_join_list(const strings *items)
{
    buf list = {0};
    VEC_EACH (item, items) {
        const char *quote = !**item || strpbrk(*item, BLANKS ",\"") ? "\"" : "";
        buf_printf(&list, "%s%s", item == items->items ? "" : ",", quote);
        for (const char *at = *item; *at; at++)
            buf_printf(&list, "%c%s", *at, *at == '"' ? "\"" : "");
        buf_puts(&list, quote);
    }
    return buf_take(&list);
}
