/* libFuzzer's entry points. With no FUZZ_TARGET it lists targets; FUZZ_SEEDS names a directory to seed. */
#include <stdio.h>

#include "base/file.h"
#include "base/log.h"
#include "base/staged.h"
#include "base/text.h"
#include "tests/fuzz/target.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);

static const fuzz_target *chosen;

static void write_seeds(const char *directory)
{
    for (unsigned number = 0;; number++) {
        AUTO_BUF buf seed = {0};
        AUTO_FREE char *path = str_format("%s/seed-%u", directory, number);
        chosen->seed(number, &seed);
        if (seed.length == 0)
            return;
        require(!file_replace(path, seed.data, seed.length));
    }
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    const fuzz_target *tables[] = {aws_targets,   binary_targets,  cipher_targets,
                                   cloud_targets, outline_targets, record_targets,
                                   sftp_targets,  text_targets,    wal_e_targets};
    const char *name = getenv("FUZZ_TARGET"), *seeds = getenv("FUZZ_SEEDS");
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        for (const fuzz_target *target = tables[i]; target->name; target++) {
            if (!name)
                puts(target->name);
            else if (text_equal(name, target->name))
                chosen = target;
        }
    }
    if (!chosen)
        exit(name ? 1 : 0);
    log_set_level(LOG_ERROR);
    if (seeds)
        write_seeds(seeds);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    AUTO_BUF buf input = {0};
    buf_extend(&input, 1);
    buf_truncate(&input, 0);
    buf_append(&input, data, length);
    chosen->parse(&input);
    return 0;
}
