/* Preloaded, it gives every host name the addresses 127.0.0.1 to 127.0.0.4, and asks no name server. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdlib.h>

#define ADDRESSES 4

typedef struct {
    struct addrinfo about;
    struct sockaddr_in address;
} entry;

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req, struct addrinfo **pai)
{
    (void)name;
    (void)req;
    entry *entries = calloc(ADDRESSES, sizeof *entries);
    if (!entries)
        return EAI_MEMORY;
    for (unsigned i = 0; i < ADDRESSES; i++) {
        entries[i].address =
            (struct sockaddr_in){.sin_family = AF_INET,
                                 .sin_port = htons(service ? (uint16_t)strtol(service, NULL, 10) : 0),
                                 .sin_addr.s_addr = htonl(INADDR_LOOPBACK + i)};
        entries[i].about = (struct addrinfo){.ai_family = AF_INET,
                                             .ai_socktype = SOCK_STREAM,
                                             .ai_protocol = IPPROTO_TCP,
                                             .ai_addrlen = sizeof entries[i].address,
                                             .ai_addr = (struct sockaddr *)&entries[i].address,
                                             .ai_next = i + 1 < ADDRESSES ? &entries[i + 1].about : NULL};
    }
    *pai = &entries->about;
    return 0;
}

void freeaddrinfo(struct addrinfo *ai)
{
    free(ai);
}
