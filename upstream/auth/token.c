#include "upstream/auth/token.h"

#include <ctype.h>

#include "upstream/auth/jwt.h"

/* Forwarded calls include bucket administration, which narrower storage scopes refuse. */
#define STORAGE_SCOPE "https://www.googleapis.com/auth/devstorage.full_control"
#define PLATFORM_SCOPE "https://www.googleapis.com/auth/cloud-platform"
#define JWT_AUDIENCE "https://oauth2.googleapis.com/token"
#define USUAL_LIFETIME_SECONDS 3600
#define LIFETIME_SECONDS_MAX 43200
#define SUBJECT_HEADERS_MAX 32

void token_clear(Token *token)
{
    free(token->text);
    free(token->account);
    free(token->scopes);
    *token = (Token){0};
}

static int make_token(const char *text, double seconds, Token *ret, char **ret_error)
{
    if (!text || !is_header_word(text))
        return auth_fail(ret_error, "the reply holds no access token");
    if (!(seconds > 0))
        return auth_fail(ret_error, "the token has expired already; check this machine's clock");
    *ret = (Token){.text = xstrdup(text), .lifetime = (nsec_t)(MIN(seconds, LIFETIME_SECONDS_MAX) * SECOND)};
    return 0;
}

static int parse_oauth_reply(const Buffer *body, Token *ret, char **ret_error)
{
    json_auto_t *reply = json_loadb(body->data, body->size, 0, NULL);
    const json_t *expires_in = json_object_get(reply, "expires_in");
    double seconds = json_is_number(expires_in)   ? json_number_value(expires_in)
                     : json_is_string(expires_in) ? strtod(json_string_value(expires_in), NULL)
                                                  : USUAL_LIFETIME_SECONDS;

    return make_token(json_text(reply, "access_token"), seconds, ret, ret_error);
}

static int ask_metadata_server(AuthClient *client, const char *url, AuthReply *reply, char **ret_error)
{
    const char *headers[] = {"Metadata-Flavor: Google", NULL};
    AuthRequest request = {.url = url, .headers = headers, .is_link_local = true};

    return auth_client_send(client, &request, reply, ret_error);
}

static bool is_overloaded(const AuthReply *reply)
{
    return reply->status == 429 || reply->status >= 500;
}

/* Adds the account and the scopes, where the server names them. A passing fault fails the attempt, which is repeated:
 * a token without its account would end all trust. */
static int describe_metadata_token(AuthClient *client, Token *token, char **ret_error)
{
    _cleanup_free_ char *url = metadata_url("instance/service-accounts/default/?recursive=true"), *error = NULL;
    _cleanup_(auth_reply_clear) AuthReply reply = {0};
    Buffer scopes = {0};

    if (ask_metadata_server(client, url, &reply, &error) < 0)
        return reply.status == 0 || is_overloaded(&reply) ? auth_fail(ret_error, "%s", error) : 0;

    json_auto_t *account = json_loadb(reply.body.data, reply.body.size, 0, NULL);
    const json_t *list = json_object_get(account, "scopes");
    for (size_t i = 0; i < json_array_size(list); i++)
        buffer_printf(&scopes, "%s%s", i > 0 ? " " : "", json_string_value(json_array_get(list, i)) ?: "");
    token->scopes = scopes.data;

    /* GKE may name only the pool, PROJECT.svc.id.goog, which all Kubernetes service accounts share. */
    const char *email = json_text(account, "email") ?: "";
    if (strchr(email, '@') || startswith(email, "principal://"))
        token->account = xasprintf("%s with scopes %s", email, token->scopes ?: "");
    return 0;
}

static int fetch_from_metadata_server(const Identity *identity, AuthClient *client, Token *ret, char **ret_error)
{
    _cleanup_(auth_reply_clear) AuthReply reply = {0};

    int r = ask_metadata_server(client, identity->token_url, &reply, ret_error);
    if (r == 0)
        r = parse_oauth_reply(&reply.body, ret, ret_error);
    if (r == 0)
        return describe_metadata_token(client, ret, ret_error);

    if (reply.status == 0)
        return -EHOSTDOWN;

    /* Other clouds answer at the same address. */
    return reply.status == 404 || (!reply.from_metadata_server && !is_overloaded(&reply)) ? -ENODEV : r;
}

static const char *first_scope(const Identity *identity)
{
    return identity->impersonation_url ? PLATFORM_SCOPE : STORAGE_SCOPE;
}

static int add_assertion(const Identity *identity, Buffer *form, char **ret_error)
{
    json_int_t now = time(NULL);
    json_auto_t *claims =
        json_pack("{ss ss ss sI sI}", "iss", json_text(identity->fields, "client_email"), "scope",
                  first_scope(identity), "aud", JWT_AUDIENCE, "iat", now, "exp", now + USUAL_LIFETIME_SECONDS);
    _cleanup_free_ char *assertion = jwt_sign(identity->key, json_text(identity->fields, "private_key_id"), claims);

    if (!assertion)
        return auth_fail(ret_error, "the private key cannot sign; create a new key");
    form_append(form, "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
    form_append(form, "assertion", assertion);
    return 0;
}

static void add_refresh_token(const Identity *identity, Buffer *form)
{
    form_append(form, "grant_type", "refresh_token");
    form_append(form, "refresh_token", json_text(identity->fields, "refresh_token"));
    if (identity->kind == IDENTITY_USER) {
        form_append(form, "client_id", json_text(identity->fields, "client_id"));
        form_append(form, "client_secret", json_text(identity->fields, "client_secret"));
    }
}

/* Read anew for every token, because whatever provides it replaces it. */
static int read_subject_source(const json_t *source, AuthClient *client, AuthReply *reply, char **ret_error)
{
    const char *path = json_text(source, "file");

    if (path) {
        int r = read_credential_file(path, &reply->body);
        return r < 0 ? auth_fail(ret_error, "cannot read the subject token in %s: %s", path, strerror(-r)) : 0;
    }

    char *headers[SUBJECT_HEADERS_MAX + 1] = {0};
    size_t count = 0;
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(source, "headers"), name, value)
        if (json_is_string(value) && count < SUBJECT_HEADERS_MAX)
            headers[count++] = xasprintf("%s: %s", name, json_string_value(value));

    AuthRequest request = {.url = json_text(source, "url"), .headers = (const char *const *)headers};
    int r = auth_client_send(client, &request, reply, ret_error);
    while (count > 0)
        free(headers[--count]);
    return r;
}

static char *extract_subject_token(const json_t *format, const Buffer *contents)
{
    if (streq(json_text(format, "type") ?: "text", "json")) {
        json_auto_t *document = json_loadb(contents->data, contents->size, 0, NULL);
        return xstrdup(json_text(document, json_text(format, "subject_token_field_name")) ?: "");
    }

    size_t size = contents->size;
    while (size > 0 && isspace((unsigned char)contents->data[size - 1]))
        size--;
    return xstrndup(contents->data ?: "", size);
}

/* Returns NULL unless the subject token is a JWT that names its subject. */
static char *federated_account(const Identity *identity, const char *subject_token)
{
    json_auto_t *claims = jwt_read_claims(subject_token);
    const char *subject = json_text(claims, "sub");

    return subject ? xasprintf("%s\n%s\n%s", identity->description, json_text(claims, "iss") ?: "", subject) : NULL;
}

static int add_subject_token(const Identity *identity, AuthClient *client, Buffer *form, char **ret_account,
                             char **ret_error)
{
    const json_t *source = json_object_get(identity->fields, "credential_source");
    _cleanup_(auth_reply_clear) AuthReply reply = {0};

    int r = read_subject_source(source, client, &reply, ret_error);
    if (r < 0)
        return r;
    _cleanup_free_ char *subject = extract_subject_token(json_object_get(source, "format"), &reply.body);
    if (isempty(subject))
        return auth_fail(ret_error, "the \"credential_source\" holds no subject token");
    *ret_account = federated_account(identity, subject);

    form_append(form, "grant_type", "urn:ietf:params:oauth:grant-type:token-exchange");
    form_append(form, "audience", json_text(identity->fields, "audience"));
    form_append(form, "scope", first_scope(identity));
    form_append(form, "requested_token_type", "urn:ietf:params:oauth:token-type:access_token");
    form_append(form, "subject_token", subject);
    form_append(form, "subject_token_type", json_text(identity->fields, "subject_token_type"));

    /* A workforce pool bills this project, unless a client id implies one. */
    const char *project = json_text(identity->fields, "workforce_pool_user_project");
    if (project && !json_text(identity->fields, "client_id")) {
        json_auto_t *options = json_pack("{ss}", "userProject", project);
        _cleanup_free_ char *text = json_dumps(options, JSON_COMPACT);
        form_append(form, "options", text);
    }
    return 0;
}

/* The security token service takes a client's id and secret as a header. Returns NULL if none is due. */
static char *client_authorization(const Identity *identity)
{
    const char *id = json_text(identity->fields, "client_id");

    if (!id || (identity->kind != IDENTITY_EXTERNAL_ACCOUNT && identity->kind != IDENTITY_EXTERNAL_USER))
        return NULL;

    _cleanup_free_ char *pair = xasprintf("%s:%s", id, json_text(identity->fields, "client_secret") ?: "");
    _cleanup_free_ char *encoded = xmalloc(DIV_ROUND_UP(strlen(pair), 3) * 4 + 1);
    EVP_EncodeBlock((unsigned char *)encoded, (const unsigned char *)pair, (int)strlen(pair));
    return xasprintf("Authorization: Basic %s", encoded);
}

static int fetch_by_grant(const Identity *identity, AuthClient *client, Token *ret, char **ret_error)
{
    _cleanup_(buffer_clear) Buffer form = {0};
    _cleanup_free_ char *account = NULL;
    int r = 0;

    if (identity->kind == IDENTITY_SERVICE_ACCOUNT)
        r = add_assertion(identity, &form, ret_error);
    else if (identity->kind == IDENTITY_EXTERNAL_ACCOUNT)
        r = add_subject_token(identity, client, &form, &account, ret_error);
    else
        add_refresh_token(identity, &form);
    if (r < 0)
        return r;

    _cleanup_free_ char *authorization = client_authorization(identity);
    const char *headers[] = {authorization, NULL};
    AuthRequest request = {.url = identity->token_url, .body = form.data, .headers = headers};
    _cleanup_(auth_reply_clear) AuthReply reply = {0};
    r = auth_client_send(client, &request, &reply, ret_error);
    if (r == 0)
        r = parse_oauth_reply(&reply.body, ret, ret_error);
    if (r == 0)
        ret->account = identity->account ? xstrdup(identity->account) : TAKE_PTR(account);
    return r;
}

static int parse_impersonation_reply(const Buffer *body, Token *ret, char **ret_error)
{
    json_auto_t *reply = json_loadb(body->data, body->size, 0, NULL);
    struct tm expiry = {0};
    struct timespec now;

    const char *fraction = strptime(json_text(reply, "expireTime") ?: "", "%Y-%m-%dT%H:%M:%S", &expiry);
    if (!fraction)
        return auth_fail(ret_error, "the reply to the impersonation has no \"expireTime\"");

    clock_gettime(CLOCK_REALTIME, &now);
    double seconds = difftime(timegm(&expiry), now.tv_sec) - (double)now.tv_nsec / SECOND;
    if (*fraction == '.')
        seconds += strtod(fraction, NULL);
    return make_token(json_text(reply, "accessToken"), seconds, ret, ret_error);
}

static int impersonate(const Identity *identity, AuthClient *client, const Token *source, Token *ret, char **ret_error)
{
    const json_t *options = json_object_get(identity->file, "service_account_impersonation");
    json_int_t seconds = json_integer_value(json_object_get(options, "token_lifetime_seconds"));
    _cleanup_free_ char *lifetime = xasprintf("%llds", seconds > 0 ? seconds : USUAL_LIFETIME_SECONDS);
    json_auto_t *fields = json_pack("{s[s] ss sO*}", "scope", STORAGE_SCOPE, "lifetime", lifetime, "delegates",
                                    json_object_get(identity->file, "delegates"));
    _cleanup_free_ char *body = json_dumps(fields, JSON_COMPACT);
    _cleanup_free_ char *authorization = xasprintf("Authorization: Bearer %s", source->text);
    const char *headers[] = {authorization, "Content-Type: application/json", NULL};
    AuthRequest request = {.url = identity->impersonation_url, .body = body, .headers = headers};
    _cleanup_(auth_reply_clear) AuthReply reply = {0};

    int r = auth_client_send(client, &request, &reply, ret_error);
    if (r == 0)
        r = parse_impersonation_reply(&reply.body, ret, ret_error);
    if (r == 0)
        ret->account = xstrdup(identity->description);
    return r;
}

int token_fetch(const Identity *identity, AuthClient *client, Token *ret, char **ret_error)
{
    assert(identity->kind != IDENTITY_ANONYMOUS);
    if (identity->kind == IDENTITY_METADATA)
        return fetch_from_metadata_server(identity, client, ret, ret_error);
    if (!identity->impersonation_url)
        return fetch_by_grant(identity, client, ret, ret_error);

    _cleanup_(token_clear) Token source = {0};
    int r = fetch_by_grant(identity, client, &source, ret_error);
    return r < 0 ? r : impersonate(identity, client, &source, ret, ret_error);
}
