/* A parser to fuzz. FUZZ_TARGET names the one that a run takes. */
#pragma once

#include "base/buf.h"

typedef struct {
    const char *name;
    /* It may change the input. Only a crash, a leak, a hang or a failed `require` is a finding. */
    void (*parse)(buf *input);
    /* Appends the `number`th sound input, or nothing past the last. */
    void (*seed)(unsigned number, buf *out);
} fuzz_target;

/* Each ends with a NULL name. */
extern const fuzz_target aws_targets[], binary_targets[], cipher_targets[], cloud_targets[],
    outline_targets[], record_targets[], sftp_targets[], text_targets[], wal_e_targets[];

#define require(condition) ((condition) ? (void)0 : __builtin_trap())

/* Defines a `seed` that gives these texts. */
#define SEEDS(function, ...)                                                                                 \
    static void function(unsigned number, buf *out)                                                          \
    {                                                                                                        \
        static const char *const texts[] = {__VA_ARGS__};                                                    \
        buf_puts(out, number < COUNT_OF(texts) ? texts[number] : "");                                        \
    }
