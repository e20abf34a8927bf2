/* Completion in shells. Their scripts only ask the program, which answers from its tables. */
#pragma once

#include "base/mem.h"

/* The only line of an answer that leaves the word to the shell. */
#define COMPLETE_FILES ":files"
#define COMPLETE_DIRECTORIES ":directories"

/* `shell` is "bash", "zsh" or "fish". */
const char *completion_script(const char *shell);
/*
 * Prints what the last of `words`, which follow the program's name, can become: one whole word a line, with
 * a tab and a description where there is one.
 */
void completion_answer(const strings *words);
