/* Fetching all that is missing: first what was hot, and then the rest as a plain restore would. */
#pragma once

#include "recovery/instant/demand.h"

/*
 * Goes through the chain once, and reports what fails. True if nothing did. Every file of the map is then
 * prepared, and has all its live bits.
 */
bool background_fill(supplier *s, demand *on_demand);
