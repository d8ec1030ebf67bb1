#include "upstream/auth/client.h"

#include <curl/curl.h>
#include <jansson.h>
#include <stdatomic.h>
#include <strings.h>

#define REPLY_BYTES_MAX MIB
#define REQUEST_TIMEOUT_MS 10000L
#define LINK_LOCAL_CONNECT_TIMEOUT_MS 500L

struct AuthClient {
    CURLM *multi; /* Unlike curl_easy_perform(), it can be woken. */
    char *ca_file;
    atomic_bool interrupted;
};

DEFINE_CLEANUP(CURL *, curl_easy_cleanup)
DEFINE_CLEANUP(CURLU *, curl_url_cleanup)
DEFINE_CLEANUP(char *, curl_free)
DEFINE_CLEANUP(struct curl_slist *, curl_slist_free_all)

AuthClient *auth_client_new(const char *ca_file)
{
    AuthClient *client = xnew(AuthClient);

    client->multi = curl_multi_init();
    assert(client->multi);
    client->ca_file = isempty(ca_file) ? NULL : xstrdup(ca_file);
    return client;
}

void auth_client_free(AuthClient *client)
{
    if (!client)
        return;
    curl_multi_cleanup(client->multi);
    free(client->ca_file);
    free(client);
}

void auth_client_interrupt(AuthClient *client)
{
    client->interrupted = true;
    curl_multi_wakeup(client->multi);
}

void auth_reply_clear(AuthReply *reply)
{
    buffer_clear(&reply->body);
}

void form_append(Buffer *form, const char *name, const char *value)
{
    _cleanup_(curl_freep) char *escaped = curl_easy_escape(NULL, value, 0);

    assert(escaped);
    buffer_printf(form, "%s%s=%s", form->size > 0 ? "&" : "", name, escaped);
}

static size_t on_header(char *line, size_t unit, size_t size, void *context)
{
    static const char flavor[] = "Metadata-Flavor: Google";
    AuthReply *reply = context;

    if (size >= strlen(flavor) && strncasecmp(line, flavor, strlen(flavor)) == 0)
        reply->from_metadata_server = true;
    return size;
}

static size_t on_body(char *data, size_t unit, size_t size, void *context)
{
    AuthReply *reply = context;

    if (reply->body.size + size > REPLY_BYTES_MAX)
        return 0;
    buffer_append(&reply->body, data, size);
    return size;
}

static CURLcode perform(AuthClient *client, CURL *easy)
{
    CURLcode result = CURLE_ABORTED_BY_CALLBACK;
    int count;

    curl_multi_add_handle(client->multi, easy);
    while (!client->interrupted && curl_multi_perform(client->multi, &count) == CURLM_OK) {
        const CURLMsg *done = curl_multi_info_read(client->multi, &count);
        if (done) {
            result = done->data.result;
            break;
        }
        curl_multi_poll(client->multi, NULL, 0, 1000, NULL);
    }
    curl_multi_remove_handle(client->multi, easy);
    return result;
}

/* Only the error's code is repeated: a description could quote the secret that was sent. */
static void append_error_code(Buffer *message, const Buffer *body)
{
    json_auto_t *reply = json_loadb(body->data, body->size, 0, NULL);
    const json_t *error = json_object_get(reply, "error");
    const char *code = json_string_value(json_is_object(error) ? json_object_get(error, "status") : error);

    if (!isempty(code) && strlen(code) <= 32 &&
        (!code[strspn(code, "abcdefghijklmnopqrstuvwxyz_")] || !code[strspn(code, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_")]))
        buffer_printf(message, " (%s)", code);
}

static char *describe_failure(const char *url, CURLcode result, const AuthReply *reply)
{
    _cleanup_(curl_url_cleanupp) CURLU *parts = curl_url();
    _cleanup_(curl_freep) char *host = NULL;
    Buffer message = {0};

    if (curl_url_set(parts, CURLUPART_URL, url, 0) != CURLUE_OK ||
        curl_url_get(parts, CURLUPART_HOST, &host, 0) != CURLUE_OK)
        return xstrdup("the server's address is not a valid URL");
    if (result != CURLE_OK)
        return xasprintf("%s: %s", host, curl_easy_strerror(result));

    buffer_printf(&message, "%s answered %ld", host, reply->status);
    append_error_code(&message, &reply->body);
    return buffer_take(&message);
}

int auth_client_send(AuthClient *client, const AuthRequest *request, AuthReply *reply, char **ret_error)
{
    _cleanup_(curl_slist_free_allp) struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
    _cleanup_(curl_easy_cleanupp) CURL *easy = curl_easy_init();

    assert(easy);
    for (const char *const *line = request->headers; line && *line; line++)
        headers = curl_slist_append(headers, *line);

    curl_easy_setopt(easy, CURLOPT_URL, request->url);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "gcscache/" GCSCACHE_VERSION);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, REQUEST_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L); /* The next request is an hour away. */
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, reply);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, reply);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L); /* Or an interruption would wait for a stuck DNS look-up. */
#endif
    if (client->ca_file)
        curl_easy_setopt(easy, CURLOPT_CAINFO, client->ca_file);
    if (request->body)
        curl_easy_setopt(easy, CURLOPT_POSTFIELDS, request->body);
    if (request->is_link_local) {
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
        curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, LINK_LOCAL_CONNECT_TIMEOUT_MS);
    }

    CURLcode result = perform(client, easy);
    if (result == CURLE_OK)
        curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &reply->status);
    if (reply->status == 200)
        return 0;
    *ret_error = describe_failure(request->url, result, reply);
    return -EIO;
}
