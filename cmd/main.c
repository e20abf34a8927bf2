#include "cmd/cli/arguments.h"
#include "cmd/cli/command.h"

int main(int argc, char **argv)
{
    AUTO_STRINGS strings words = {0};
    arguments_take_private(argc, argv, &words);
    return command_main(argc, words.items);
}
