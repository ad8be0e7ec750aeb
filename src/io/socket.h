/* Unix sockets that carry whole messages between one user's processes. Failures set errno. */
#ifndef LUATRAIN_IO_SOCKET_H
#define LUATRAIN_IO_SOCKET_H

#include <stdbool.h>
#include <stddef.h>

enum { SOCKET_MESSAGE_BYTES = 1 << 16 };

/* These give a descriptor, or -1. A listener replaces an old socket of its name. */
int socket_listen(const char *folder, const char *name);
int socket_connect(const char *folder, const char *name);

/* Does not wait. Another user's connection is closed. */
int socket_accept(int listener);

bool socket_send(int socket, const char *message, size_t bytes);

/* The message's length; 0 if the other side has gone; -1 if none came in time, or a signal did. */
long socket_receive(int socket, char message[SOCKET_MESSAGE_BYTES], double seconds);

#endif
