/* Gives the name origin.test the address 127.0.0.2 first, and then 127.0.0.1 many times. */
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>

#define ADDRESSES 16

int getaddrinfo(const char *name, const char *service, const struct addrinfo *req, struct addrinfo **pai)
{
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    int r = 0;

    if (!name || strcmp(name, "origin.test") != 0)
        return real(name, service, req, pai);
    for (int i = 0; i < ADDRESSES && r == 0; i++) {
        r = real(i == 0 ? "127.0.0.2" : "127.0.0.1", service, req, pai);
        while (r == 0 && *pai)
            pai = &(*pai)->ai_next;
    }
    return r;
}
