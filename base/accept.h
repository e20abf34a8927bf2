/* Taking connections from a listening socket. */
#pragma once

/*
 * The next connection, non-blocking and close-on-exec, or -1. A process that lacks the descriptors or memory
 * for one would find the listener ready again at once, so in that case this warns and pauses briefly.
 */
int accept_connection(int listener);
