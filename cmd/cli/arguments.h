/* The process's arguments, which every user of the host can read for as long as it and its forks live. */
#pragma once

#include "base/mem.h"

/* Copies the arguments to the empty `out`, and then blots out of the originals whatever may be secret. */
void arguments_take_private(int argc, char **argv, strings *out);
