/* Taking the library out of the running server's idea of shared_preload_libraries. */
#pragma once

/*
 * Call it before the server reads a configuration file. Once the directory is whole, the file no longer names
 * the library, and a reload would report an error and a pending restart, though none is needed.
 */
void forget_own_setting(void);
