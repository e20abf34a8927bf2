#include "cmd/settings/aws_endpoints.h"

#include "base/units.h"

void settings_rank_aws_endpoints(settings *s)
{
    const char *ignoring = setting_choice_of(s, "aws-ignore-endpoints")->text;
    bool are_ignored = false;
    err_free(ignoring ? parse_switch(ignoring, &are_ignored) : NULL);
    static const char *const rising[] = {"aws-endpoint", "aws-s3-endpoint", "s3-endpoint"};
    const setting_choice *best = NULL;
    for (size_t i = 0; i < COUNT_OF(rising) && !are_ignored; i++) {
        const setting_choice *choice = setting_choice_of(s, rising[i]);
        if (choice->text && best && best->source > choice->source)
            settings_replace(s, rising[i], best->text);
        else if (choice->text)
            best = choice;
    }
}
