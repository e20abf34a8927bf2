#include "cmd/cli/completion.h"

#include <string.h>

#include "base/text.h"
#include "cmd/cli/describe.h"

/* What the words before the cursor have settled. */
typedef struct {
    buf name; /* the command's words so far, each followed by a space */
    const command *command;
    size_t positionals;
    const option *awaits_value;
    bool after_help;
    const char *typed; /* the word at the cursor */
} situation;

static bool is_spelled(const option *o, const char *flag)
{
    if (o->positional || flag[0] != '-' || !flag[1])
        return false;
    return flag[1] == '-' ? text_equal(flag + 2, o->name) : flag[1] == o->letter && !flag[2];
}

static const option *find_flag(const situation *s, const char *flag)
{
    for (const option *o = s->command ? s->command->options : settings_table; o->name; o++)
        if (is_spelled(o, flag))
            return o;
    for (const option *o = settings_table; o->name; o++)
        if (is_spelled(o, flag))
            return o;
    return is_spelled(&config_option, flag) ? &config_option : NULL;
}

static void take_word(situation *s, const char *word)
{
    if (s->awaits_value) {
        s->awaits_value = NULL;
    } else if (*word == '-') {
        const option *o = find_flag(s, word);
        s->awaits_value = o && o->type != OPTION_SWITCH && !o->implied ? o : NULL;
    } else if (s->command) {
        s->positionals++;
    } else if (s->name.length == 0 && text_equal(word, "help")) {
        s->after_help = true;
    } else {
        buf_puts(&s->name, word);
        for (const command *const *c = commands; *c; c++)
            if (text_equal((*c)->name, buf_text(&s->name)))
                s->command = *c;
        buf_putc(&s->name, ' ');
    }
}

static void offer(const situation *s, const char *prefix, const char *word, const char *description)
{
    AUTO_FREE char *whole = str_format("%s%s", prefix, word);
    if (text_starts_with(whole, s->typed))
        printf("%s%s%s\n", whole, description ? "\t" : "", description ? description : "");
}

static void offer_values(const situation *s, const char *prefix, const option *o)
{
    const char *kind = o->value ? o->value : o->name;
    /* NAME|TIME names two kinds of value, where on|off and FULL|FIND_FULL spell theirs out. */
    bool spelled_out = strchr(kind, '|') && (o->positional || (*kind >= 'a' && *kind <= 'z'));
    AUTO_FREE char *choices = spelled_out ? str_copy(kind) : NULL;
    for (char *rest = choices; rest;)
        offer(s, prefix, strsep(&rest, "|"), NULL);
    if (text_equal(kind, "DIR") || o->type == OPTION_LOCATION)
        puts(COMPLETE_DIRECTORIES);
    else if (o->type == OPTION_PATH ||
             text_among(kind, (const char *[]){"FILE", "PATH", "DESTINATION", NULL}))
        puts(COMPLETE_FILES);
}

static void offer_attached_value(const situation *s)
{
    size_t length = strcspn(s->typed, "=");
    AUTO_FREE char *flag = str_copy_n(s->typed, length);
    AUTO_FREE char *prefix = str_copy_n(s->typed, length + 1);
    const option *o = find_flag(s, flag);
    if (o)
        offer_values(s, prefix, o);
}

static void offer_flag(const situation *s, const option *o, strings *offered)
{
    if (o->positional || o->secret || !o->help || strings_contain(offered, o->name))
        return;
    strings_add(offered, str_copy(o->name));
    offer(s, "--", o->name, o->help);
    if (o->type == OPTION_SWITCH && text_equal(o->fallback, "on"))
        offer(s, "--no-", o->name, NULL);
}

static void offer_listed(const situation *s, option_list options, strings *offered)
{
    VEC_EACH (o, &options)
        offer_flag(s, *o, offered);
    VEC_FREE(&options);
}

static void offer_flags(const situation *s)
{
    AUTO_STRINGS strings offered = {0};
    offer(s, "--", "help", "explain, with an example");
    if (s->command) {
        offer_listed(s, described_options(s->command), &offered);
        offer_listed(s, described_settings(s->command), &offered);
    } else {
        offer(s, "--", "version", "print the version");
        offer_flag(s, &config_option, &offered);
    }
    /* Every command takes every setting, but the others would bury its own until one is begun. */
    if (strlen(s->typed) > 2 && !(s->command && s->command->ignores_settings))
        for (const option *o = settings_table; o->name; o++)
            offer_flag(s, o, &offered);
}

static void offer_command_words(const situation *s)
{
    AUTO_STRINGS strings offered = {0};
    if (s->name.length == 0)
        offer(s, "", s->after_help ? "settings" : "help",
              s->after_help ? "every setting" : "explain a command, or the settings");
    for (const command *const *c = commands; *c; c++) {
        if (!text_starts_with((*c)->name, buf_text(&s->name)))
            continue;
        const char *rest = (*c)->name + s->name.length;
        char *word = str_copy_n(rest, strcspn(rest, " "));
        if (!strings_contain(&offered, word))
            offer(s, "", word, strchr(rest, ' ') ? NULL : (*c)->summary);
        strings_add(&offered, word);
    }
}

static void offer_positional(const situation *s)
{
    size_t place = 0;
    for (const option *o = s->command->options; o->name; o++)
        if (o->positional && place++ == s->positionals)
            offer_values(s, "", o);
}

void completion_answer(const strings *words)
{
    situation s = {.typed = *VEC_LAST(words)};
    for (size_t i = 0; i + 1 < words->count; i++)
        take_word(&s, words->items[i]);
    if (s.awaits_value)
        offer_values(&s, "", s.awaits_value);
    else if (*s.typed == '-' && strchr(s.typed, '='))
        offer_attached_value(&s);
    else if (*s.typed == '-')
        offer_flags(&s);
    else if (!s.command)
        offer_command_words(&s);
    else if (!s.after_help)
        offer_positional(&s);
    buf_free(&s.name);
}
