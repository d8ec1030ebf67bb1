/* The daemon's credentials and disks. */
#include "cli/doctor/checks.h"
#include "cli/format.h"
#include "protocol/text.h"

#define SCOPE_URL "https://www.googleapis.com/auth/"

/* Where gcscache-local-ssd puts the cache when it finds no disk to use. */
#define NO_DISKS_DIRECTORY "/run/gcscache/no-disks"

/* A VM's access scopes limit its service account, whatever roles that has. */
static void check_scopes(Report *report, const char *scopes)
{
    static const char widen[] =
        "Stop the VM, run `gcloud compute instances set-service-account VM --service-account=ACCOUNT "
        "--scopes=cloud-platform`, and start it. On GKE, use Workload Identity, or make a node pool with "
        "--scopes=cloud-platform.";

    if (is_one_of(SCOPE_URL "cloud-platform", scopes) || is_one_of(SCOPE_URL "devstorage.full_control", scopes) ||
        is_one_of(SCOPE_URL "devstorage.read_write", scopes))
        report_ok(report, "the VM's access scopes allow reading and writing");
    else if (is_one_of(SCOPE_URL "devstorage.read_only", scopes) ||
             is_one_of(SCOPE_URL "cloud-platform.read-only", scopes))
        report_add(report, SEVERITY_WARNING, widen,
                   "the VM's access scopes allow only reading, so GCS will refuse checkpoints and all other writes");
    else
        report_add(report, SEVERITY_PROBLEM, widen,
                   "the VM's access scopes leave out storage, so GCS will refuse reads and checkpoints");
}

void check_credentials(Report *report, const json_t *checkup)
{
    const json_t *credentials = json_object_get(checkup, "credentials");
    const char *identity = member_text(credentials, "identity"), *failure = member_text(credentials, "failure");

    if (member_is_true(credentials, "anonymous"))
        report_add(report, streq(member_text(credentials, "setting"), "none") ? SEVERITY_NOTE : SEVERITY_WARNING,
                   "For private buckets, attach a service account to the VM, or run `gcloud auth application-default "
                   "login`, or set credentials to a key file. Then restart the daemon.",
                   "the daemon has no credentials, so it can cache only public objects");
    else if (*failure)
        report_add(report, SEVERITY_PROBLEM,
                   "Check that the account is enabled, and that the daemon can reach the token server. After "
                   "replacing a login or a key, restart the daemon.",
                   "the daemon cannot get a token for %s: %s", identity, failure);
    else
        report_ok(report, "it acts as %s", identity);
    if (*member_text(credentials, "scopes"))
        check_scopes(report, member_text(credentials, "scopes"));
}

static void check_directory(Report *report, const json_t *disk, const json_t *checkup)
{
    static const char use_local_ssd[] = "Set cache-dir to a directory on a Local SSD.";
    const char *path = member_text(disk, "path"), *medium = member_text(disk, "medium");
    Figure capacity = figure_bytes(json_number_value(json_object_get(disk, "capacity_bytes")));

    if (member_is_true(disk, "degraded"))
        report_add(report, SEVERITY_PROBLEM,
                   "The daemon's log has the error. Free some space or replace the disk. Reads go to GCS meanwhile.",
                   "the cache in %s is out of service", path);
    else if (streq(path, NO_DISKS_DIRECTORY))
        report_add(report, SEVERITY_WARNING, "`journalctl -u gcscache-local-ssd` says why, and what to do.",
                   "no Local SSD could be used, so the daemon caches in RAM only");
    else if (streq(medium, "memory"))
        report_add(report, SEVERITY_WARNING, use_local_ssd,
                   "the cache in %s is on a RAM disk, and takes up to %s of memory from the jobs", path, capacity.text);
    else if (streq(medium, "network"))
        report_add(report, SEVERITY_WARNING, use_local_ssd,
                   "the cache in %s is on a network or FUSE file system, which may be slower than GCS", path);
    else if (streq(medium, "root") && member_is_true(checkup, "has_local_ssd"))
        report_add(report, SEVERITY_WARNING,
                   "Run `sudo systemctl enable gcscache-local-ssd && sudo systemctl restart gcscache`. Without the "
                   "service, mount the SSDs and set cache-dir to a directory on each.",
                   "the cache in %s is on the boot disk, though this VM has Local SSD", path);
    else if (streq(medium, "root"))
        report_add(report, member_is_true(checkup, "cache_dir_is_default") ? SEVERITY_NOTE : SEVERITY_WARNING,
                   "On a VM, that disk is often slower than GCS. If a faster one should be mounted there, mount it and "
                   "restart the daemon. Otherwise set cache-dir to a directory on a Local SSD.",
                   "the cache in %s is on the boot disk, where it may take %s", path, capacity.text);
    else
        report_ok(report, "the cache in %s holds up to %s", path, capacity.text);
}

void check_disks(Report *report, const json_t *checkup)
{
    const json_t *disks = json_object_get(checkup, "disks");

    for (size_t i = 0; i < json_array_size(disks); i++)
        check_directory(report, json_array_get(disks, i), checkup);

    if (member_is_true(checkup, "uses_io_uring"))
        report_ok(report, "the disks are reached through io_uring");
    else if (member_is_true(checkup, "wants_io_uring"))
        report_add(report, SEVERITY_WARNING,
                   "Allow it in the container's seccomp profile, or set the sysctl kernel.io_uring_disabled to 0. Then "
                   "restart the daemon.",
                   "io_uring is not available, so the disks are reached on threads, which is slower for small reads");
    else
        report_add(report, SEVERITY_NOTE, "Set io-engine to auto for faster small reads.",
                   "io-engine is threads, so io_uring is not used");
}
