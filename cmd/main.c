#include "base/text.h"
#include "cmd/cli/arguments.h"
#include "cmd/cli/command.h"
#include "recovery/scratch/directory.h"
#include "storage/sftp/askpass.h"

int main(int argc, char **argv)
{
    if (argc == 3 && text_equal(argv[1], SCRATCH_SWEEPER_WORD))
        return err_succeeded(scratch_directory_sweep(argv[2])) ? 0 : EXIT_FAILED;
    if (ssh_answer_if_asked())
        return 0;
    AUTO_STRINGS strings words = {0};
    arguments_take_private(argc, argv, &words);
    return command_main(argc, words.items);
}
