#include "io/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { WAITING_CLIENTS = 8, SEND_SECONDS = 10 };

static bool is_ours(int socket) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
    errno = EACCES;
    return peer.uid == geteuid();
}

static int give_up(int descriptor) {
    int reason = errno;
    if (descriptor >= 0) close(descriptor);
    errno = reason;
    return -1;
}

/* The file takes its mode from the socket, so there is no moment when others could open it. */
static bool start_listening(int socket, const struct sockaddr_un *address) {
    unlink(address->sun_path);
    return fchmod(socket, S_IRUSR | S_IWUSR) == 0 &&
           bind(socket, (const struct sockaddr *)address, sizeof *address) == 0 &&
           listen(socket, WAITING_CLIENTS) == 0;
}

/* An address holds only 107 bytes, so it names the folder by a descriptor. */
static int open_socket(const char *folder, const char *name, bool listens) {
    int place = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (place < 0) return -1;
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    (void)snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", place, name);
    int made = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | (listens ? SOCK_NONBLOCK : 0), 0);
    bool ok = made >= 0 &&
              (listens ? start_listening(made, &address)
                       : connect(made, (const struct sockaddr *)&address, sizeof address) == 0 &&
                             is_ours(made));
    give_up(place);
    return ok ? made : give_up(made);
}

int socket_listen(const char *folder, const char *name) {
    return open_socket(folder, name, true);
}

int socket_connect(const char *folder, const char *name) {
    return open_socket(folder, name, false);
}

int socket_accept(int listener) {
    int client = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (client < 0 || !is_ours(client)) return give_up(client);
    struct timeval limit = {.tv_sec = SEND_SECONDS}; /* for a client that has stopped reading */
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    return client;
}

bool socket_send(int socket, const char *message, size_t bytes) {
    return send(socket, message, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

long socket_receive(int socket, char message[SOCKET_MESSAGE_BYTES], double seconds) {
    struct pollfd watched = {.fd = socket, .events = POLLIN};
    if (poll(&watched, 1, (int)(seconds * 1000)) <= 0) return -1;
    ssize_t bytes = recv(socket, message, SOCKET_MESSAGE_BYTES, MSG_DONTWAIT);
    return bytes >= 0 ? bytes : errno == EAGAIN || errno == EINTR ? -1 : 0;
}
