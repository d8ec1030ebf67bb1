#include "upstream/auth/identity.h"

#include <fcntl.h>
#include <openssl/sha.h>
#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include "upstream/auth/jwt.h"

#define GCLOUD_FILE "application_default_credentials.json"
#define OAUTH_URL "https://oauth2.googleapis.com/token"

static const struct FileType {
    const char *name;
    IdentityKind kind;
    const char *url_field;
    const char *default_url;
    const char *required[4];
} file_types[] = {
    {"service_account", IDENTITY_SERVICE_ACCOUNT, "token_uri", OAUTH_URL, {"client_email", "private_key"}},
    {"authorized_user", IDENTITY_USER, "token_uri", OAUTH_URL, {"client_id", "client_secret", "refresh_token"}},
    {"external_account",
     IDENTITY_EXTERNAL_ACCOUNT,
     "token_url",
     "https://sts.googleapis.com/v1/token",
     {"audience", "subject_token_type"}},
    {"external_account_authorized_user",
     IDENTITY_EXTERNAL_USER,
     "token_url",
     "https://sts.googleapis.com/v1/oauthtoken",
     {"client_id", "client_secret", "refresh_token"}},
};

DEFINE_CLEANUP(Identity *, identity_free)

void identity_free(Identity *identity)
{
    if (!identity)
        return;
    free(identity->description);
    free(identity->account);
    free(identity->quota_project);
    free(identity->token_url);
    EVP_PKEY_free(identity->key);
    json_decref(identity->file);
    free(identity);
}

const char *json_text(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));

    return isempty(text) ? NULL : text;
}

bool is_header_word(const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        if (*c <= ' ' || *c > '~')
            return false;
    return *text;
}

int read_credential_file(const char *path, Buffer *contents)
{
    _cleanup_(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    char piece[4096];

    if (fd < 0)
        return -errno;
    while (contents->size <= MIB) {
        ssize_t size = read(fd, piece, sizeof(piece));
        if (size <= 0)
            return size < 0 ? -errno : 0;
        buffer_append(contents, piece, (size_t)size);
    }
    return -EFBIG;
}

static const char *environment(const char *name)
{
    const char *value = getenv(name);

    return isempty(value) ? NULL : value;
}

static int check_url(const char *url, const char *field, char **ret_error)
{
    if (url && is_header_word(url) && (startswith(url, "https://") || startswith(url, "http://")))
        return 0;
    return auth_fail(ret_error, "\"%s\" must be an http or https URL", field);
}

static int check_subject_source(const json_t *source, char **ret_error)
{
    const json_t *format = json_object_get(source, "format");
    const char *format_type = json_text(format, "type") ?: "text";
    const char *unsupported = json_object_get(source, "environment_id") ? "AWS"
                              : json_object_get(source, "executable")   ? "executable"
                              : json_object_get(source, "certificate")  ? "certificate"
                                                                        : NULL;

    if (unsupported)
        return auth_fail(ret_error, "%s credential sources are not supported; use a \"file\" or \"url\" source",
                         unsupported);
    if (!streq(format_type, "text") && !(streq(format_type, "json") && json_text(format, "subject_token_field_name")))
        return auth_fail(ret_error, "\"format\" must be text, or json with a \"subject_token_field_name\"");
    if (json_text(source, "file"))
        return 0;
    if (!json_text(source, "url"))
        return auth_fail(ret_error, "\"credential_source\" needs a \"file\" or a \"url\"");
    return check_url(json_text(source, "url"), "url", ret_error);
}

/* A login often names nobody, and nothing checks a name that it has, so a digest of its refresh token stands for it. */
static void describe_login(Identity *identity)
{
    const char *secret = json_text(identity->fields, "refresh_token"), *name = json_text(identity->fields, "account");
    unsigned char digest[SHA256_DIGEST_LENGTH];
    Buffer hex = {0};

    SHA256((const unsigned char *)secret, strlen(secret), digest);
    for (size_t i = 0; i < sizeof(digest); i++)
        buffer_printf(&hex, "%02x", digest[i]);
    identity->description = name ? xasprintf("user %s", name) : xasprintf("user login %.8s", hex.data);
    identity->account = buffer_take(&hex);
}

static int parse_kind(Identity *identity, char **ret_error)
{
    const json_t *fields = identity->fields;
    const char *name = json_text(fields, "type");
    const struct FileType *type = NULL;

    if (!name)
        return auth_fail(ret_error, "\"type\" is missing; use a service-account key or a file written by gcloud");
    for (size_t i = 0; i < ELEMENTSOF(file_types); i++)
        if (streq(name, file_types[i].name))
            type = &file_types[i];
    if (!type)
        return auth_fail(ret_error,
                         "type \"%.40s\" is not supported; use a service-account key, a gcloud login or an "
                         "external account",
                         is_header_word(name) ? name : "?");
    for (const char *const *field = type->required; *field; field++)
        if (!json_text(fields, *field))
            return auth_fail(ret_error, "\"%s\" is missing; create the file again", *field);
    if (!streq(json_text(fields, "universe_domain") ?: "googleapis.com", "googleapis.com"))
        return auth_fail(ret_error, "\"universe_domain\" must be googleapis.com");

    identity->kind = type->kind;
    identity->token_url = xstrdup(json_text(fields, type->url_field) ?: type->default_url);
    if (check_url(identity->token_url, type->url_field, ret_error) < 0)
        return -EINVAL;

    switch (identity->kind) {
    case IDENTITY_SERVICE_ACCOUNT:
        identity->description = xasprintf("service account %s", json_text(fields, "client_email"));
        /* The id differs if the account was deleted and made again. */
        identity->account = xasprintf("%s %s", identity->description, json_text(fields, "client_id") ?: "");
        identity->key = jwt_parse_key(json_text(fields, "private_key"));
        return identity->key ? 0 : auth_fail(ret_error, "\"private_key\" is not an RSA key in PEM; create a new key");
    case IDENTITY_EXTERNAL_ACCOUNT:
        identity->description = xasprintf("external account of %s", json_text(fields, "audience"));
        return check_subject_source(json_object_get(fields, "credential_source"), ret_error);
    default:
        describe_login(identity);
        return 0;
    }
}

static void describe_impersonation(Identity *identity)
{
    const char *account = strrchr(identity->impersonation_url, '/') + 1;
    _cleanup_free_ char *source = identity->description;

    identity->description = xasprintf("service account %.*s through %s", (int)strcspn(account, ":?"), account, source);

    /* Only a token shows that the source may act as that account. */
    free(TAKE_PTR(identity->account));
}

static int parse_file(Identity *identity, const char *path, char **ret_error)
{
    static const char url_field[] = "service_account_impersonation_url";
    _cleanup_(buffer_clear) Buffer contents = {0};
    json_error_t syntax;

    int r = read_credential_file(path, &contents);
    if (r < 0)
        return auth_fail(ret_error, "%s; name a JSON credentials file that the daemon's user can read", strerror(-r));

    /* The parser's own message would quote the file. */
    identity->file = json_loadb(contents.data ?: "", contents.size, 0, &syntax);
    if (!identity->file)
        return auth_fail(ret_error, "not valid JSON at line %d; create the file again", syntax.line);

    bool is_wrapper = streq(json_text(identity->file, "type") ?: "", "impersonated_service_account");
    identity->fields = is_wrapper ? json_object_get(identity->file, "source_credentials") : identity->file;
    if (!identity->fields)
        return auth_fail(ret_error, "\"source_credentials\" is missing; create the file again");
    if (is_wrapper && json_text(identity->fields, url_field))
        return auth_fail(ret_error, "\"source_credentials\" may not impersonate too; use \"delegates\" for a chain");
    if (parse_kind(identity, ret_error) < 0)
        return -EINVAL;

    identity->impersonation_url = json_text(identity->file, url_field);
    if (is_wrapper || identity->impersonation_url) {
        if (check_url(identity->impersonation_url, url_field, ret_error) < 0)
            return -EINVAL;
        describe_impersonation(identity);
    }
    return 0;
}

static int use_file(Identity *identity, const char *path, const char *named_by, char **ret_error)
{
    _cleanup_free_ char *cause = NULL;

    /* A common slip, which must not put the key into the log. */
    if (strchr(path, '\n') || (strchr(path, '{') && strchr(path, '"')))
        return auth_fail(ret_error, "%s must be the path of a file, not its contents", named_by);
    if (parse_file(identity, path, &cause) < 0)
        return auth_fail(ret_error, "%s: %s: %s", named_by, path, cause);
    return 0;
}

/* "host" or "host:port", or NULL. */
static const char *named_metadata_server(void)
{
    return environment("GCE_METADATA_HOST") ?: environment("GCE_METADATA_ROOT") ?: environment("GCE_METADATA_IP");
}

bool metadata_server_is_named(void)
{
    return named_metadata_server();
}

bool machine_is_googles(void)
{
    _cleanup_(buffer_clear) Buffer product = {0};

    return read_credential_file("/sys/class/dmi/id/product_name", &product) == 0 &&
           startswith(product.data ?: "", "Google");
}

char *metadata_url(const char *path)
{
    /* By address, so that a machine outside Google Cloud does not wait for DNS. */
    return xasprintf("http://%s/computeMetadata/v1/%s", named_metadata_server() ?: "169.254.169.254", path);
}

static void use_metadata_server(Identity *identity)
{
    identity->kind = IDENTITY_METADATA;
    identity->token_url = metadata_url("instance/service-accounts/default/token");
    identity->description = xstrdup("the metadata server's service account");
}

/* Returns NULL if there is none. */
static char *find_gcloud_file(void)
{
    const char *directory = environment("CLOUDSDK_CONFIG");
    const char *home = environment("HOME");
    struct passwd entry, *user = NULL;
    char strings[4096];

    if (!directory && !home && getpwuid_r(geteuid(), &entry, strings, sizeof(strings), &user) == 0 && user)
        home = user->pw_dir;
    if (!directory && !home)
        return NULL;

    _cleanup_free_ char *path =
        directory ? xasprintf("%s/" GCLOUD_FILE, directory) : xasprintf("%s/.config/gcloud/" GCLOUD_FILE, home);
    return access(path, F_OK) == 0 ? TAKE_PTR(path) : NULL;
}

static int use_default(Identity *identity, char **ret_error)
{
    static const char variable[] = "GOOGLE_APPLICATION_CREDENTIALS";

    identity->is_automatic = true;
    if (environment(variable))
        return use_file(identity, environment(variable), variable, ret_error);

    _cleanup_free_ char *login = find_gcloud_file();
    if (login)
        return use_file(identity, login, "gcloud's credentials", ret_error);
    if (strcasecmp(environment("NO_GCE_CHECK") ?: "", "true") != 0)
        use_metadata_server(identity);
    return 0;
}

int identity_find(const char *source, Identity **ret, char **ret_error)
{
    _cleanup_(identity_freep) Identity *identity = xnew(Identity);
    int r = 0;

    if (streq(source, "auto"))
        r = use_default(identity, ret_error);
    else if (streq(source, "metadata"))
        use_metadata_server(identity);
    else if (!streq(source, "none"))
        r = use_file(identity, source, "credentials", ret_error);
    if (r < 0)
        return r;

    const char *project = environment("GOOGLE_CLOUD_QUOTA_PROJECT") ?: json_text(identity->file, "quota_project_id");
    if (identity->kind == IDENTITY_ANONYMOUS)
        identity->description = xstrdup("anonymous");
    else if (project && !is_header_word(project))
        return auth_fail(ret_error, "GOOGLE_CLOUD_QUOTA_PROJECT or \"quota_project_id\" must be a project's id");
    else if (project)
        identity->quota_project = xstrdup(project);

    *ret = TAKE_PTR(identity);
    return 0;
}
