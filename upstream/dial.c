#include "upstream/dial.h"

#include <fcntl.h>

#include "protocol/url.h"
#include "upstream/internal.h"

struct Dial {
    Upstream *upstream;
    CURL *easy;
    DialDone *done;
    void *owner;
    LIST_ENTRY(Dial) link;
};

UpstreamAddress upstream_address_parse(const char *url)
{
    const char *start = strstr(url, "//") + 2;
    char *authority = xstrndup(start, (size_t)(url_skip_origin(url) - start));
    char *host = *authority == '[' ? xstrndup(authority + 1, strcspn(authority + 1, "]"))
                                   : xstrndup(authority, strcspn(authority, ":"));

    return (UpstreamAddress){!startswith(url, "http:"), authority, host};
}

void upstream_address_clear(UpstreamAddress *address)
{
    free(address->authority);
    free(address->host);
}

/* As in libcurl, a variable that is empty does not count. */
static const char *find_proxy(void)
{
    static const char *const variables[] = {"https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"};

    for (size_t i = 0; i < ELEMENTSOF(variables); i++) {
        const char *proxy = getenv(variables[i]);

        if (!isempty(proxy))
            return proxy;
    }
    return "";
}

/* The URL says http, so that libcurl leaves TLS alone. It would then look at the wrong variable for a proxy. */
static void pretend_https(CURL *easy, const UpstreamAddress *address)
{
    bool has_port = strchr(strchr(address->authority, ']') ?: address->authority, ':');
    _cleanup_free_ char *url = xasprintf("http://%s%s", address->authority, has_port ? "" : ":443");

    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PROXY, find_proxy());
    curl_easy_setopt(easy, CURLOPT_HTTPPROXYTUNNEL, 1L);
}

Dial *dial_start(Upstream *upstream, const UpstreamAddress *address, DialDone *done, void *owner)
{
    Dial *dial = xnew(Dial);

    *dial = (Dial){upstream, upstream_make_handle(upstream), done, .owner = owner};
    if (address->has_tls)
        pretend_https(dial->easy, address);
    curl_easy_setopt(dial->easy, CURLOPT_CONNECT_ONLY, 1L);
    curl_easy_setopt(dial->easy, CURLOPT_FRESH_CONNECT, 1L);
    curl_easy_setopt(dial->easy, CURLOPT_SOCKOPTFUNCTION, NULL);
    curl_easy_setopt(dial->easy, CURLOPT_CONNECTTIMEOUT_MS, (long)(upstream->options.stall_timeout / MILLISECOND));
    LIST_INSERT_HEAD(&upstream->dials, dial, link);
    upstream_add_handle(upstream, dial->easy);
    return dial;
}

void dial_cancel(Dial *dial)
{
    if (!dial)
        return;
    upstream_remove_handle(dial->upstream, dial->easy);
    curl_easy_cleanup(dial->easy);
    LIST_REMOVE(dial, link);
    free(dial);
}

void dial_conclude(Upstream *upstream, const CURL *easy, CURLcode result)
{
    Dial *dial = LIST_FIRST(&upstream->dials);
    curl_socket_t connected = CURL_SOCKET_BAD;

    while (dial->easy != easy)
        dial = LIST_NEXT(dial, link);
    if (result == CURLE_OK)
        curl_easy_getinfo(dial->easy, CURLINFO_ACTIVESOCKET, &connected);

    /* libcurl closes its own descriptor with the handle. */
    int fd = result == CURLE_OK ? fcntl(connected, F_DUPFD_CLOEXEC, 0) : -1;
    const char *failure = result == CURLE_OK ? strerror(errno) : curl_easy_strerror(result);
    Dial ended = *dial;

    dial_cancel(dial);
    ended.done(ended.owner, fd, fd < 0 ? failure : NULL);
}
