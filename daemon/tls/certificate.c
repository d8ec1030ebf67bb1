#include "daemon/tls/certificate.h"

#include <inttypes.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/file.h"
#include "base/log.h"

#define FILE_NAME "localhost.pem"

/* An expiry would protect nothing on loopback, and would end the jobs that are running then. */
#define VALID_FROM "20200101000000Z"
#define VALID_UNTIL "99991231235959Z"

DEFINE_CLEANUP(BIO *, BIO_free)
DEFINE_CLEANUP(X509_EXTENSION *, X509_EXTENSION_free)

/* There is no key usage, because gRPC's BoringSSL would then not see that the certificate signs itself. */
static const struct {
    const char *name, *value;
} extensions[] = {
    {"basicConstraints", "critical,CA:FALSE"},
    {"extendedKeyUsage", "serverAuth"},
    {"subjectAltName", "DNS:localhost,IP:127.0.0.1,IP:::1"},
    /* For libraries, such as rustls, that take whatever they trust for an authority. */
    {"nameConstraints", "permitted;DNS:localhost,permitted;IP:127.0.0.1/255.255.255.255,"
                        "permitted;IP:::1/ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"},
};

static X509_EXTENSION *make_extension(size_t i)
{
    X509_EXTENSION *extension = X509V3_EXT_nconf(NULL, NULL, extensions[i].name, extensions[i].value);

    assert(extension);
    return extension;
}

static bool has_only_our_extensions(const X509 *certificate)
{
    if (X509_get_version(certificate) != X509_VERSION_3 || X509_get_ext_count(certificate) != ELEMENTSOF(extensions))
        return false;
    for (size_t i = 0; i < ELEMENTSOF(extensions); i++) {
        _cleanup_(X509_EXTENSION_freep) X509_EXTENSION *wanted = make_extension(i);
        X509_EXTENSION *found = X509_get_ext(certificate, (int)i);

        if (OBJ_cmp(X509_EXTENSION_get_object(found), X509_EXTENSION_get_object(wanted)) != 0 ||
            ASN1_OCTET_STRING_cmp(X509_EXTENSION_get_data(found), X509_EXTENSION_get_data(wanted)) != 0)
            return false;
    }
    return true;
}

X509 *certificate_parse(const char *text)
{
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(text, -1);
    _cleanup_(X509_freep) X509 *certificate = PEM_read_bio_X509(input, NULL, NULL, "");

    return certificate && has_only_our_extensions(certificate) ? TAKE_PTR(certificate) : NULL;
}

static char *copy_text(BIO *output)
{
    char *data;
    long size = BIO_get_mem_data(output, &data);

    return xstrndup(data, (size_t)size);
}

char *certificate_format(const X509 *certificate)
{
    _cleanup_(BIO_freep) BIO *output = BIO_new(BIO_s_mem());

    PEM_write_bio_X509(output, certificate);
    return copy_text(output);
}

/* A new certificate and its key as PEM text, or NULL. */
static char *make_pair(void)
{
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = EVP_EC_gen("P-256");
    _cleanup_(X509_freep) X509 *certificate = X509_new();
    _cleanup_(BIO_freep) BIO *output = BIO_new(BIO_s_mem());
    uint64_t serial = random_u64();
    /* Clients find a root by its subject, and one job may trust several daemons. */
    _cleanup_free_ char *subject = xasprintf("gcscache %016" PRIx64, serial);
    X509_NAME *name = X509_get_subject_name(certificate);

    bool is_made =
        key && X509_set_version(certificate, X509_VERSION_3) && X509_set_pubkey(certificate, key) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate), serial) &&
        X509_NAME_add_entry_by_NID(name, NID_commonName, MBSTRING_ASC, (const uint8_t *)subject, -1, -1, 0) &&
        X509_set_issuer_name(certificate, name) &&
        ASN1_TIME_set_string_X509(X509_getm_notBefore(certificate), VALID_FROM) &&
        ASN1_TIME_set_string_X509(X509_getm_notAfter(certificate), VALID_UNTIL);
    for (size_t i = 0; i < ELEMENTSOF(extensions) && is_made; i++) {
        _cleanup_(X509_EXTENSION_freep) X509_EXTENSION *extension = make_extension(i);

        is_made = X509_add_ext(certificate, extension, -1);
    }
    is_made = is_made && X509_sign(certificate, key, EVP_sha256()) && PEM_write_bio_X509(output, certificate) &&
              PEM_write_bio_PrivateKey(output, key, NULL, NULL, 0, NULL, NULL);
    return is_made ? copy_text(output) : NULL;
}

static bool parse_pair(const char *text, X509 **ret, EVP_PKEY **ret_key)
{
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(text, -1);
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = PEM_read_bio_PrivateKey(input, NULL, NULL, "");
    _cleanup_(X509_freep) X509 *certificate = certificate_parse(text);

    if (!key || !certificate || !X509_check_private_key(certificate, key))
        return false;
    *ret = TAKE_PTR(certificate);
    *ret_key = TAKE_PTR(key);
    return true;
}

int certificate_load(const char *directory, X509 **ret, EVP_PKEY **ret_key)
{
    _cleanup_free_ char *path = xasprintf("%s/" FILE_NAME, directory);
    _cleanup_(buffer_clear) Buffer kept = {0};

    int r = file_read(path, &kept);
    if (r == 0 && parse_pair(kept.data ?: "", ret, ret_key))
        return 0;
    if (r < 0 && r != -ENOENT) {
        log_error("tls: cannot read %s: %s", path, strerror(-r));
        return r;
    }
    if (r == 0)
        log_warning("tls: replacing %s, which is damaged or was not made by gcscache; restart the jobs that trust it",
                    path);

    _cleanup_free_ char *text = make_pair();
    r = text ? file_replace(directory, FILE_NAME, (Slice){text, strlen(text)}) : -ENOTSUP;
    if (r == 0 && !parse_pair(text, ret, ret_key))
        r = -ENOTSUP;
    if (r < 0)
        log_error("tls: cannot make %s: %s", path, strerror(-r));
    return r;
}
