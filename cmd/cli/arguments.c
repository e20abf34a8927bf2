/*
 * Linux shows a process's arguments from the memory that `argv` points to, so writing there changes what `ps`
 * prints. This happens before parsing and goes by the look of each word alone: a password must vanish even
 * from a command line that is mistyped, or whose option was added later.
 */
#include "cmd/cli/arguments.h"

#include <string.h>

#include "base/text.h"
#include "cmd/settings/setting_names.h"

#define BLOT_LENGTH ((size_t)3)

/* Such as --aws-secret-access-key and --pgpassword, which WAL-G takes. */
static bool is_secret_flag(const char *word)
{
    if (!text_starts_with(word, "--"))
        return false;
    AUTO_FREE char *name = str_copy_n(word + 2, strcspn(word + 2, "="));
    return setting_name_is_secret(name);
}

/* A URL may spell the word "password" with escapes, so any query counts. */
static bool may_hold_password(const char *value)
{
    const char *word = strcasestr(value, "password"), *url = strstr(value, "://");
    return (word && strchr(word, '=')) || (url && strpbrk(url, "@?"));
}

static char *value_in(char *word)
{
    if (!text_starts_with(word, "--"))
        return word;
    size_t name_length = strcspn(word, "=");
    return word + name_length + (word[name_length] == '=');
}

static void blot(char *value)
{
    size_t length = strlen(value);
    memset(value, '\0', length);
    memset(value, '*', MIN(length, BLOT_LENGTH));
}

void arguments_take_private(int argc, char **argv, strings *out)
{
    for (int i = 0; i < argc; i++)
        strings_add(out, str_copy(argv[i]));
    for (int i = 1; i < argc; i++) {
        const char *before = out->items[i - 1];
        char *value = value_in(argv[i]);
        if (may_hold_password(value) || is_secret_flag(argv[i]) ||
            (!strchr(before, '=') && is_secret_flag(before)))
            blot(value);
    }
}
