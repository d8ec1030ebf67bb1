#include "cli/trust.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/checksum.h"
#include "base/file.h"
#include "base/log.h"
#include "daemon/settings/machine.h"
#include "daemon/tls/certificate.h"
#include "protocol/text.h"
#include "upstream/probe.h"

#define CALL_TIMEOUT (5 * SECOND)
#define NAME_PREFIX "gcscache-trust-"
#define CONSEQUENCE "; gcsfs and gsutil will not use TLS, so gcsfs cannot write to Rapid buckets"

/* NULL if the daemon is not on loopback. */
static char *make_secure_url(const char *url)
{
    const char *port = startswith(url, "http://127.0.0.1:") ?: startswith(url, "http://localhost:");

    port = port ?: startswith(url, "http://[::1]:");
    return port ? xasprintf(SECURE_URL_PREFIX "%s", port) : NULL;
}

bool trust_made(const char *path)
{
    return path && strstr(path, "/" NAME_PREFIX);
}

/* Whatever listens on the port can answer, so the certificate is trusted only for what it is, and not for its source.
 */
static char *fetch_certificate(const char *url)
{
    _cleanup_(probe_reply_clear) ProbeReply reply = {0};
    _cleanup_free_ char *target = xasprintf("%s/_gcscache/certificate", url);

    if (probe_call("GET", target, CALL_TIMEOUT, &reply) < 0) {
        log_warning("the daemon did not say whether it has a certificate (%s)" CONSEQUENCE, reply.failure);
        return NULL;
    }
    if (reply.status != 200)
        return NULL;

    _cleanup_(X509_freep) X509 *certificate = certificate_parse(reply.body.data ?: "");
    if (!certificate) {
        log_warning("the certificate of %s is not limited to localhost" CONSEQUENCE, url);
        return NULL;
    }
    return certificate_format(certificate);
}

/* Returns the file's path. The ranks of a job may all be here at once, so each writes under a name of its own first. */
static char *store(const char *directory, const Buffer *text, const char *extension)
{
    _cleanup_free_ char *path =
        xasprintf("%s/" NAME_PREFIX "%016" PRIx64 ".%s", directory, hash64(text->data, text->size, 0), extension);
    _cleanup_free_ char *draft = xasprintf("%s/draft-%016" PRIx64, directory, random_u64());
    _cleanup_(buffer_clear) Buffer present = {0};

    if (file_read(path, &present) == 0 &&
        slice_equal((Slice){present.data, present.size}, (Slice){text->data, text->size}))
        return TAKE_PTR(path);

    int r = file_replace(directory, strrchr(draft, '/') + 1, (Slice){text->data, text->size});
    if (r == 0 && rename(draft, path) < 0)
        r = -errno;
    if (r < 0) {
        log_warning("cannot write %s: %s" CONSEQUENCE, path, strerror(-r));
        return NULL;
    }
    return TAKE_PTR(path);
}

/* To the roots that the variable names, or else to the system's. */
static char *store_roots(const char *directory, const char *variable, const char *certificate)
{
    _cleanup_free_ char *other_bundle = machine_ca_file();
    const char *named = getenv(variable);
    const char *source = isempty(named) ? other_bundle ?: DEBIAN_CA_FILE : named;
    _cleanup_(buffer_clear) Buffer roots = {0};

    int r = file_read(source, &roots);
    if (r < 0) {
        log_warning("cannot read the roots in %s (%s names others): %s" CONSEQUENCE, source, variable, strerror(-r));
        return NULL;
    }
    if (!roots.data || !strstr(roots.data, certificate))
        buffer_printf(&roots, "\n%s", certificate);
    return store(directory, &roots, "pem");
}

static char *store_boto(const char *directory, const char *secure_url, const char *roots)
{
    _cleanup_(buffer_clear) Buffer text = {0};

    buffer_printf(&text,
                  "[Credentials]\ngs_json_host = localhost\ngs_json_port = %s\n[Boto]\nca_certificates_file = %s\n",
                  startswith(secure_url, SECURE_URL_PREFIX), roots);
    return store(directory, &text, "boto");
}

bool trust_prepare(const char *url, Trust *trust)
{
    trust->secure_url = make_secure_url(url);
    _cleanup_free_ char *certificate = trust->secure_url ? fetch_certificate(url) : NULL;
    if (!certificate)
        return false;

    /* BOTO_PATH and boto's files cannot quote these characters. */
    _cleanup_free_ char *state = machine_user_directory("XDG_STATE_HOME", ".local/state");
    if (!state || has_control_bytes(state) || strpbrk(state, ":%")) {
        log_warning("XDG_STATE_HOME or HOME must name a directory, without : or %%" CONSEQUENCE);
        return false;
    }

    _cleanup_free_ char *directory = xasprintf("%s/trust", state);
    trust->roots = store_roots(directory, ROOTS_VARIABLE, certificate);
    trust->grpc_roots = trust->roots ? store_roots(directory, GRPC_ROOTS_VARIABLE, certificate) : NULL;
    trust->boto = trust->grpc_roots ? store_boto(directory, trust->secure_url, trust->roots) : NULL;
    return trust->boto;
}

void trust_clear(Trust *trust)
{
    free(trust->secure_url);
    free(trust->roots);
    free(trust->grpc_roots);
    free(trust->boto);
}
