/* The environment variables that send each GCS client to the daemon. */
#pragma once
#include "daemon/settings/kinds.h"

#define VARIABLES_MAX 24

/* Some uses of two clients fail under these variables, and no other variable mends them. */
#define LITDATA_FAILURE \
    "litdata's StreamingRawDataset, optimize and map find no credentials while STORAGE_EMULATOR_HOST is set"
#define LITDATA_REMEDY "If the job uses them on gs:// paths, run it with --except google-cloud-storage."
#define GCSFS_FAILURE "gcsfs raises ValueError for token=\"cloud\" unless it talks to Google's own host"
#define GCSFS_REMEDY "If the job passes that, pass token=\"google_default\" instead, or no token."

/* A set of client libraries. */
typedef unsigned Libraries;
#define LIBRARIES_ALL (~0U)

typedef struct Variable {
    const char *name;
    char *value; /* NULL takes the variable away. Holds no control character. */
} Variable;

typedef struct Variables {
    Variable items[VARIABLES_MAX];
    size_t count;
} Variables;

/* Reads names into a set. */
extern const Kind kind_libraries;

/* What to change in this process's environment so that all libraries but the excepted ones use the daemon.
 * What an earlier `env` or `run` set for the excepted ones is taken away; the user's own values are left. */
void variables_plan(const char *url, Libraries except, Variables *changes);

/* Further changes, after those. The first sends gcsfs and gsutil to the daemon by TLS, if it has that on; the job must
 * see this user's files and run on this machine. The second redirects gRPC clients. */
void variables_plan_tls(const char *url, Libraries except, Variables *changes);
void variables_plan_grpc(const char *url, Variables *changes);

/* About this environment: whether it sends gcsfs to a daemon by TLS, and whether it leaves gcsfs's gRPC on. */
bool variables_use_tls(void);
bool variables_let_gcsfs_use_grpc(void);

/* Takes what an earlier `env` or `run` set for that address out of this process's environment, except for the
 * variables of gRPC, which say what the user has chosen. */
void variables_take_away(const char *url);

void variables_clear(Variables *changes); /* Fits _cleanup_(). */
