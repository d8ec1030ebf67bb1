#include "upstream/probe.h"

#include <curl/curl.h>
#include <stdio.h>

#include "upstream/auth/identity.h"

#define ZONE_TIMEOUT (2 * SECOND)
#define BODY_BYTES_MAX (4 * MIB)

static size_t on_body(const char *data, size_t size, size_t count, void *context)
{
    Buffer *body = context;

    if (body->size + size * count > BODY_BYTES_MAX)
        return 0;
    buffer_append(body, data, size * count);
    return size * count;
}

static int perform(CURL *easy, const char *method, const char *url, nsec_t timeout, ProbeReply *reply)
{
    long system_error = 0;

    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "gcscache/" GCSCACHE_VERSION);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, (long)MAX(timeout / MILLISECOND, 1));
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &reply->body);

    CURLcode result = curl_easy_perform(easy);
    if (result == CURLE_OK) {
        curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &reply->status);
        return 0;
    }
    if (result == CURLE_COULDNT_CONNECT)
        curl_easy_getinfo(easy, CURLINFO_OS_ERRNO, &system_error);
    snprintf(reply->failure, sizeof(reply->failure), "%s",
             system_error ? strerror((int)system_error) : curl_easy_strerror(result));
    return -EIO;
}

static int call(const char *method, const char *url, struct curl_slist *headers, const char *body, nsec_t timeout,
                ProbeReply *reply)
{
    CURL *easy = curl_easy_init();

    if (!easy) {
        snprintf(reply->failure, sizeof(reply->failure), "libcurl cannot start");
        return -EIO;
    }

    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    if (streq(method, "POST"))
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body ?: "");

    int result = perform(easy, method, url, timeout, reply);
    curl_easy_cleanup(easy);
    return result;
}

int probe_call(const char *method, const char *url, nsec_t timeout, ProbeReply *reply)
{
    return call(method, url, NULL, NULL, timeout, reply);
}

int probe_post(const char *url, const Buffer *body, nsec_t timeout, ProbeReply *reply)
{
    return call("POST", url, NULL, body->data, timeout, reply);
}

int probe_metadata(const char *path, nsec_t timeout, ProbeReply *reply)
{
    _cleanup_free_ char *url = metadata_url(path);
    struct curl_slist *headers = curl_slist_append(NULL, "Metadata-Flavor: Google");

    int result = call("GET", url, headers, NULL, timeout, reply);
    curl_slist_free_all(headers);
    return result;
}

void probe_reply_clear(ProbeReply *reply)
{
    buffer_clear(&reply->body);
}

char *probe_zone(void)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};

    if ((!metadata_server_is_named() && !machine_is_googles()) ||
        probe_metadata("instance/zone", ZONE_TIMEOUT, &reply) < 0 || reply.status != 200)
        return NULL;

    /* projects/123/zones/us-central1-a */
    const char *slash = strrchr(reply.body.data ?: "", '/');
    return slash ? xstrndup(slash + 1, strspn(slash + 1, "abcdefghijklmnopqrstuvwxyz0123456789-")) : NULL;
}
