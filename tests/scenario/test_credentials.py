"""The daemon's own identity: where it comes from, and how its token is kept fresh."""

import json
import shutil
from collections import Counter

import pytest

from tests.origin import ANONYMOUS, KEY_IDENTITY, VM_IDENTITY, Reset, Status
from tests.support import HIT, STALE, read_onto_disk, wait_until

TARGET = "target@test-project.iam.gserviceaccount.com"


@pytest.fixture
def write_file(tmp_path):
    def write(contents, name="credentials.json"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(contents if isinstance(contents, str) else json.dumps(contents))
        return path

    return write


def token_requests(gcs):
    return gcs.tokens.requests(operation="token")


def identities_used(gcs, cache):
    """By a download, a stat, a listing and an upload, which all have to succeed."""
    version = gcs.put("data/sample", b"sample")
    gcs.log.clear()
    cache.verify(version)
    assert cache.stat(gcs.put("data/other", b"other").path).status == 200
    assert cache.list("data").status == 200
    assert cache.put("data/result", b"result").status == 200
    return {request.identity for request in gcs.requests()}


def assert_no_secret_is_logged(gcs, cache):
    secrets = [*gcs.access.issued, *gcs.tokens.refresh_tokens, *gcs.tokens.subject_tokens]
    assert not [secret for secret in [*secrets, "test-client-secret", "PRIVATE KEY", "eyJ"] if secret in cache.log]


@pytest.mark.parametrize("source", ["metadata", "auto"])
def test_metadata_server(gcs, make_cache, source):
    cache = make_cache(credentials=source)

    assert identities_used(gcs, cache) == {VM_IDENTITY}
    assert [request.path for request in token_requests(gcs)] == ["metadata"]
    assert_no_secret_is_logged(gcs, cache)


FILES = {
    "key": (lambda tokens: tokens.service_account_key(), KEY_IDENTITY, ["jwt"]),
    "login": (lambda tokens: tokens.user_login("user@example.com"), "user@example.com", ["refresh"]),
    "federation": (lambda tokens: tokens.external_account("workload"), "workload", ["sts"]),
    "federation-impersonates": (
        lambda tokens: tokens.external_account(impersonate=TARGET),
        TARGET,
        ["sts", "impersonation"],
    ),
    "login-impersonates": (
        lambda tokens: tokens.impersonated_account(TARGET, tokens.user_login()),
        TARGET,
        ["refresh", "impersonation"],
    ),
    "key-impersonates": (
        lambda tokens: tokens.impersonated_account(TARGET, tokens.service_account_key()),
        TARGET,
        ["jwt", "impersonation"],
    ),
}


@pytest.mark.parametrize("kind", FILES)
def test_credentials_file(gcs, make_cache, write_file, kind):
    make_contents, identity, exchanges = FILES[kind]
    cache = make_cache(credentials=write_file(make_contents(gcs.tokens)))

    assert identities_used(gcs, cache) == {identity}
    assert [request.path for request in token_requests(gcs)] == exchanges
    assert_no_secret_is_logged(gcs, cache)


def test_auto_prefers_the_variable_then_the_gcloud_login(gcs, make_cache, write_file):
    write_file(gcs.tokens.user_login("home@example.com"), "home/.config/gcloud/application_default_credentials.json")
    moved = write_file(gcs.tokens.user_login("moved@example.com"), "moved/application_default_credentials.json")
    key = write_file(gcs.tokens.service_account_key())

    for environment, identity in [
        ({}, "home@example.com"),
        ({"CLOUDSDK_CONFIG": str(moved.parent)}, "moved@example.com"),
        ({"GOOGLE_APPLICATION_CREDENTIALS": str(key)}, KEY_IDENTITY),
    ]:
        assert identities_used(gcs, make_cache(credentials="auto", environment=environment)) == {identity}


@pytest.mark.parametrize("form", ["text", "json"])
def test_subject_token_file_is_read_again_for_each_token(gcs, make_cache, write_file, form):
    def provide(identity):
        gcs.tokens.subject_tokens[token := f"subject-of-{identity}"] = identity
        return write_file({"id_token": token} if form == "json" else f"{token}\n", "subject")

    source = {"file": str(provide("first")), "format": {"type": form, "subject_token_field_name": "id_token"}}
    cache = make_cache(credentials=write_file(gcs.tokens.external_account() | {"credential_source": source}))
    assert identities_used(gcs, cache) == {"first"}

    provide("second")
    gcs.access.revoke()
    cache.verify(gcs.put("data/later", b"later"))
    assert gcs.requests(path="data/later")[-1].identity == "second"


def test_impersonation_passes_on_its_delegates(gcs, make_cache, write_file):
    delegates = ["projects/-/serviceAccounts/middle@test-project.iam.gserviceaccount.com"]
    account = gcs.tokens.impersonated_account(TARGET, gcs.tokens.user_login("user@example.com"))
    cache = make_cache(credentials=write_file(account | {"delegates": delegates}))

    assert identities_used(gcs, cache) == {TARGET}
    [request] = gcs.tokens.requests(path="impersonation")
    assert request.identity == "user@example.com"
    assert json.loads(request.body)["delegates"] == delegates


@pytest.mark.parametrize(("variable", "billed"), [(None, "from-file"), ("from-variable", "from-variable")])
def test_quota_project_goes_with_the_daemons_token_only(gcs, make_cache, write_file, variable, billed):
    login = write_file(gcs.tokens.user_login() | {"quota_project_id": "from-file"})
    cache = make_cache(credentials=login, environment={"GOOGLE_CLOUD_QUOTA_PROJECT": variable})

    identities_used(gcs, cache)
    assert {request.headers.get("x-goog-user-project") for request in gcs.requests()} == {billed}

    own_token = {"Authorization": f"Bearer {gcs.access.issue_token('client@example.com')}"}
    assert cache.put("data/own", b"own", headers=own_token).status == 200
    assert "x-goog-user-project" not in gcs.requests("PUT", "data/own")[0].headers


def test_project_named_by_the_client_beats_the_quota_project(gcs, make_cache):
    cache = make_cache(environment={"GOOGLE_CLOUD_QUOTA_PROJECT": "quota"})
    gcs.put("data/sample", b"sample")
    chosen = {"x-goog-user-project": "chosen"}

    assert cache.get("data/sample", headers=chosen).body == b"sample"
    assert cache.put("data/result", b"result", headers=chosen).status == 200
    for request in gcs.requests():
        assert {request.headers.get("x-goog-user-project"), request.query.get("userProject", "")} - {""} == {"chosen"}


def test_none_sends_no_token(make_origin, make_cache):
    public = make_origin(require_token=False)

    assert identities_used(public, make_cache(origin=public, credentials="none")) == {ANONYMOUS}
    assert not public.tokens.requests()


def test_auto_is_anonymous_until_a_metadata_server_answers(make_origin, make_cache):
    public = make_origin(require_token=False)
    public.tokens.vm_identity = None
    cache = make_cache(origin=public, credentials="auto")

    assert identities_used(public, cache) == {ANONYMOUS}
    wait_until(lambda: len(token_requests(public)) >= 2)
    assert cache.log.count("gcloud auth application-default login") == 1

    public.tokens.vm_identity = VM_IDENTITY
    cache.wait_for_log("got an access token")
    cache.expire()
    assert identities_used(public, cache) == {VM_IDENTITY}


def on_machine(product):
    """A wrapper under which the firmware has that product name."""
    dmi = "/sys/class/dmi/id"
    script = f'mount -t tmpfs none /sys/class && mkdir -p {dmi} && echo {product} >{dmi}/product_name && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]


WARM_RULE = "[rule sets]\nprefix = gs://data/sets/\nwarm = yes\n"


@pytest.mark.concurrent
def test_auto_waits_for_a_metadata_server_that_is_late(gcs, make_cache, background):
    version, warmed = gcs.put("data/sample", b"sample"), gcs.put("data/sets/a", b"a")

    with gcs.tokens.inject(Reset(), times=None):
        cache = make_cache(credentials="auto", config=WARM_RULE)
        read = background(cache.verify, version)
        cache.wait_for_metric("lookups_total")
        attempts = len(token_requests(gcs))
        wait_until(lambda: len(token_requests(gcs)) >= attempts + 2)

    read.result()
    wait_until(lambda: gcs.data_bytes_sent(warmed.path))
    assert {request.identity for request in gcs.requests()} == {VM_IDENTITY}


@pytest.mark.slow
@pytest.mark.parametrize(("product", "status"), [("Google Compute Engine", 503), ("ThinkPad", 401)])
def test_auto_gives_up_on_a_silent_metadata_server_only_outside_google(gcs, make_cache, product, status):
    warmed = gcs.put("data/sets/a", b"a")

    with gcs.tokens.outage():
        cache = make_cache(credentials="auto", config=WARM_RULE, wrapper=on_machine(product))
        assert cache.stat(warmed.path).status == status
        assert "'none'" in cache.log

    wait_until(lambda: gcs.data_bytes_sent(warmed.path))


@pytest.mark.concurrent
def test_pins_and_warm_rules_are_refilled_once_an_anonymous_daemon_has_an_account(gcs, make_cache):
    pinned, warmed = gcs.put("data/pinned/a", b"a"), gcs.put("data/sets/a", b"a")
    cache = make_cache(credentials="auto", config=WARM_RULE, wrapper=on_machine("Google"))
    assert cache.command("warm", "--pin", "gs://data/pinned/").returncode == 0
    cache.stop()
    shutil.rmtree(cache.cache_dirs[0])
    gcs.log.clear()

    with gcs.tokens.inject(Status(404, headers={"Metadata-Flavor": "Google"}), times=None):  # no service account
        cache.start()
        wait_until(lambda: [request.status for request in gcs.requests()] == [401, 401])

    wait_until(lambda: gcs.data_bytes_sent(pinned.path) and gcs.data_bytes_sent(warmed.path))


@pytest.mark.concurrent
def test_burst_of_reads_waits_for_one_token(gcs, make_cache, background):
    versions = gcs.put_dataset("data/sample-{:x}.bin", 200, 100)

    with gcs.tokens.hold_next_response(operation="token"):
        cache = make_cache()
        reads = [background(cache.verify, version) for version in versions]
        cache.wait_for_metric("requests_active", len(reads))
        assert not gcs.requests()

    for read in reads:
        read.result()
    assert len(token_requests(gcs)) == 1


@pytest.mark.concurrent
def test_token_is_renewed_early_so_that_an_outage_of_its_server_does_not_hurt(gcs, make_cache):
    gcs.tokens.lifetime = 10
    cache = make_cache()
    cache.wait_for_metric("token_refreshes_total")

    with gcs.tokens.hold_next_response(operation="token") as gate:
        gate.wait_until_reached()  # with no client's help
        cache.verify(gcs.put("data/while-it-hangs", b"one"))
        with gcs.tokens.outage():
            cache.wait_for_metric("token_failures_total")
            cache.verify(gcs.put("data/while-it-is-down", b"two"))
    assert len({request.headers["authorization"] for request in gcs.requests()}) == 1

    cache.wait_for_metric("token_refreshes_total", 2)
    cache.verify(gcs.put("data/afterwards", b"three"))
    assert len({request.headers["authorization"] for request in gcs.requests()}) == 2
    assert {request.status for request in gcs.requests()} <= {200, 206}


@pytest.mark.concurrent
def test_token_rejected_for_many_reads_is_renewed_once(gcs, cache, background):
    versions = gcs.put_dataset("data/sample-{:x}.bin", 8, 100)
    cache.wait_for_metric("token_refreshes_total")
    gcs.access.revoke()

    with gcs.hold_next_response(times=len(versions)) as gate:
        reads = [background(cache.verify, version) for version in versions]
        gate.wait_until_reached(len(versions))

    for read in reads:
        read.result()
    assert Counter(request.status for request in gcs.requests())[401] == len(versions)
    assert len(token_requests(gcs)) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda cache: cache.stat("data/sample"),
        lambda cache: cache.list("data"),
        lambda cache: cache.put("data/result", b"result"),
        lambda cache: cache.delete("data/sample"),
    ],
    ids=["stat", "list", "upload", "delete"],
)
def test_client_does_not_see_the_401_for_a_revoked_token(gcs, cache, call):
    gcs.put("data/sample", b"sample")
    cache.wait_for_metric("token_refreshes_total")
    gcs.access.revoke()

    assert call(cache).status in (200, 204)
    assert gcs.requests()[0].status == 401
    assert len(token_requests(gcs)) == 2


def test_account_that_is_always_rejected_does_not_flood_the_token_server(gcs, cache):
    gcs.put("data/sample", b"sample")
    gcs.inject(Status(401), times=None)

    assert {cache.get("data/sample").status for _ in range(50)} == {401}
    assert len(token_requests(gcs)) < 15
    assert cache.log.count("check that the account is enabled") == 1


def test_revoked_login_is_named_in_the_log_and_may_recover(gcs, make_cache, write_file):
    version = gcs.put("data/sample", b"sample")
    login = gcs.tokens.user_login()
    identity = gcs.tokens.refresh_tokens.pop(login["refresh_token"])
    cache = make_cache(credentials=write_file(login))

    cache.wait_for_log(r"cannot get an access token for user login \w+: .* answered 400 \(invalid_grant\)")
    assert cache.list("data").status == 503
    assert not gcs.requests()

    gcs.tokens.refresh_tokens[login["refresh_token"]] = identity
    cache.wait_for_metric("token_refreshes_total")
    cache.verify(version)
    assert_no_secret_is_logged(gcs, cache)


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", b'{"access_token": "a\\r\\nX-Injected: b"}', b'{"access_token": "a", "expires_in": -1}'],
    ids=["empty", "not-json", "line-break", "expired"],
)
def test_useless_reply_of_the_token_server_is_not_used(gcs, make_cache, body):
    gcs.tokens.inject(Status(200, body), operation="token")
    cache = make_cache()

    cache.wait_for_metric("token_refreshes_total")
    assert identities_used(gcs, cache) == {VM_IDENTITY}
    assert cache.metric("token_failures_total") == 1


def test_hanging_token_server_does_not_delay_the_exit(gcs, make_cache):
    with gcs.tokens.hold_next_response(operation="token") as gate:
        cache = make_cache()
        gate.wait_until_reached()
        cache.stop()
    assert "cannot get an access token" not in cache.log  # as it would after a time-out


@pytest.mark.slow
@pytest.mark.concurrent
def test_work_goes_on_through_many_short_tokens(gcs, make_cache):
    gcs.tokens.lifetime = 3
    cache = make_cache(metadata_ttl="0s")

    while (count := len(token_requests(gcs))) < 10:
        assert cache.put("data/progress", b"%d" % count).status == 200
        assert cache.get("data/progress").body == b"%d" % count
    assert_no_secret_is_logged(gcs, cache)


@pytest.fixture
def become(gcs, write_file):
    """`become(kind, name)` gives that account to a daemon with the setting that it returns."""
    tokens = gcs.tokens
    logins = {}

    def federation(subject_token, **options):
        source = {"file": str(write_file(subject_token, "subject"))}
        return write_file(tokens.external_account(**options) | {"credential_source": source})

    def become(kind, name):
        if kind in ("vm", "gke-pool", "gke-principal"):
            tokens.vm_identity = name
            emails = {"gke-pool": "project.svc.id.goog", "gke-principal": f"principal://pool/{name.replace('@', '-')}"}
            tokens.vm_email = emails.get(kind)
            return "metadata"
        if kind == "jwt":
            return federation(tokens.subject_jwt(name))
        if kind == "opaque":
            tokens.subject_tokens[f"opaque-{name}"] = name
            return federation(f"opaque-{name}")
        if kind == "impersonation":
            return federation(tokens.subject_jwt("workload"), impersonate=name)
        if kind == "login":
            return write_file(logins.setdefault(name, tokens.user_login(name)) | {"account": "stale@example.com"})
        return write_file(tokens.service_account_key(name))

    return become


READER, STRANGER = "reader@example.com", "stranger@example.com"


def trusting_cache(gcs, make_cache, credentials):
    """A daemon that trusts an object for ever, which STRANGER may not read."""
    gcs.access.permit(STRANGER, "")
    cache = make_cache(credentials=credentials, metadata_ttl="forever")
    version = gcs.put("data/private", b"private")
    read_onto_disk(cache, [version])
    return cache, version


@pytest.mark.parametrize("kind", ["vm", "gke-principal", "gke-pool", "jwt", "opaque", "impersonation", "login", "key"])
def test_forever_carries_over_only_to_the_same_account(gcs, make_cache, become, kind):
    cache, version = trusting_cache(gcs, make_cache, become(kind, READER))

    cache.restart(credentials=become(kind, READER))
    assert cache.verify(version) == (STALE if kind in ("gke-pool", "opaque") else HIT)

    for _ in range(2):  # a clean stop must not make the trust the stranger's own
        cache.restart(credentials=become(kind, STRANGER))
    assert cache.get(version.path).status == 403


def test_forever_does_not_carry_over_to_other_scopes(gcs, make_cache):
    cache, version = trusting_cache(gcs, make_cache, "metadata")
    gcs.tokens.vm_scopes = ["logging.write"]

    cache.restart()

    assert cache.verify(version) == STALE


def test_forever_does_not_carry_over_to_one_who_may_not_impersonate(gcs, make_cache, become):
    cache, version = trusting_cache(gcs, make_cache, become("impersonation", READER))
    gcs.tokens.inject(Status(403), path="impersonation", times=None)

    cache.restart()

    assert cache.get(version.path).status == 503


@pytest.mark.concurrent
@pytest.mark.parametrize("kind", ["vm", "jwt"])
def test_trust_ends_when_the_account_changes_within_a_run(gcs, make_cache, become, kind):
    cache, version = trusting_cache(gcs, make_cache, become(kind, READER))

    def renew_as(name):
        become(kind, name)
        gcs.access.revoke()
        cache.list("data")

    renew_as(READER)
    assert cache.verify(version) == HIT
    renew_as(STRANGER)
    assert cache.get(version.path).status == 403
    cache.restart()
    assert cache.get(version.path).status == 403


@pytest.mark.concurrent
def test_trust_is_withheld_until_the_account_is_known(gcs, make_cache, background):
    cache, version = trusting_cache(gcs, make_cache, "metadata")
    unread = gcs.put("data/unread", b"unread")
    read_onto_disk(cache, [unread])
    with gcs.tokens.outage():
        cache.restart()  # a run that never learns its account
        cache.stop()

    with gcs.tokens.hold_next_response(operation="token"):
        cache.start()
        read = background(cache.verify, version)
        cache.wait_for_metric("lookups_total")
        assert not read.done()

    assert read.result() == STALE
    assert cache.verify(unread) == HIT


@pytest.mark.parametrize("fault", [Status(503), Reset()], ids=["overloaded", "reset"])
def test_passing_fault_of_the_metadata_server_does_not_end_trust(gcs, make_cache, fault):
    cache, version = trusting_cache(gcs, make_cache, "metadata")
    gcs.tokens.inject(fault, operation="metadata")
    gcs.access.revoke()

    cache.list("data")
    cache.wait_for_metric("token_refreshes_total", 2)

    assert cache.verify(version) == HIT


def test_token_is_used_though_the_metadata_server_names_no_account(gcs, make_cache):
    gcs.tokens.inject(Status(404), operation="metadata", times=None)
    cache, version = trusting_cache(gcs, make_cache, "metadata")
    assert cache.verify(version) == HIT

    cache.restart()

    assert cache.verify(version) == STALE


def without(contents, field):
    return {name: value for name, value in contents.items() if name != field}


BAD_FILES = {
    "empty": (lambda tokens: "", "not valid JSON"),
    "cut": (lambda tokens: json.dumps(tokens.service_account_key())[:300], "not valid JSON"),
    "huge": (lambda tokens: " " * 2_000_000, "too large"),
    "no-type": (lambda tokens: [], '"type" is missing'),
    "odd-type": (lambda tokens: {"type": "api_key"}, 'type "api_key" is not supported'),
    "no-email": (lambda tokens: without(tokens.service_account_key(), "client_email"), '"client_email" is missing'),
    "bad-key": (lambda tokens: tokens.service_account_key() | {"private_key": "secret"}, "not an RSA key"),
    "no-refresh": (lambda tokens: without(tokens.user_login(), "refresh_token"), '"refresh_token" is missing'),
    "bad-url": (lambda tokens: tokens.user_login() | {"token_uri": "token"}, '"token_uri" must be an http'),
    "bad-project": (lambda tokens: tokens.user_login() | {"quota_project_id": "a\nb"}, "must be a project's id"),
    "no-source": (lambda tokens: without(tokens.external_account(), "credential_source"), 'needs a "file" or a "url"'),
    "executable": (
        lambda tokens: tokens.external_account() | {"credential_source": {"executable": {"command": "true"}}},
        "executable credential sources are not supported",
    ),
    "no-inner": (
        lambda tokens: without(tokens.impersonated_account(TARGET, {}), "source_credentials"),
        '"source_credentials" is missing',
    ),
}


def refusal(gcs, cache):
    """The one line with which the daemon declines to start."""
    cache.launch()
    assert cache.wait() in (1, 2)
    assert not gcs.tokens.requests()
    assert_no_secret_is_logged(gcs, cache)
    [line] = cache.log.splitlines()
    return line


@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_file_gets_one_clear_line(gcs, make_cache, write_file, kind):
    make_contents, cause = BAD_FILES[kind]
    path = write_file(make_contents(gcs.tokens))

    assert cause in refusal(gcs, make_cache(credentials=path, start=False))


def test_missing_file_is_not_passed_over_for_the_metadata_server(gcs, make_cache, tmp_path):
    environment = {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "absent.json")}

    line = refusal(gcs, make_cache(credentials="auto", environment=environment, start=False))
    assert f"GOOGLE_APPLICATION_CREDENTIALS: {tmp_path}/absent.json: No such file" in line


@pytest.mark.parametrize("variable", ["GOOGLE_APPLICATION_CREDENTIALS", "GCSCACHE_CREDENTIALS"])
def test_contents_in_place_of_a_path_are_not_logged(gcs, make_cache, variable):
    login = gcs.tokens.user_login()
    contents = json.dumps({"client_secret": login["client_secret"]} | login)

    line = refusal(gcs, make_cache(credentials=None, environment={variable: contents}, start=False))
    assert "the path of a" in line
