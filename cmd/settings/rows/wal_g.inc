/* The settings of what else WAL-G's callers expect. */
