/* What the daemon and a mount say to each other beyond GCS's API, so that the mount can remember answers.
 *
 * A lease says for how long, from when it was asked for, an answer may be repeated. It ends early when its name turns
 * up in the daemon's log of changes, which a mount reads before it relies on any lease. */
#pragma once

/* In a request, with any value: judge the name by the rule for stats, even for a GET. In the reply: the lease, in
 * milliseconds. A reply without it has none. */
#define LEASE_HEADER "Gcscache-Lease"

/* In a request, with any value: the file is going to be read whole, in some order. A HEAD that has to ask GCS then
 * brings the first block along. */
#define READS_ALL_HEADER "Gcscache-Reads-All"

/* Under /_gcscache/, with ?after=CURSOR. The reply is one number on each line: the next cursor, the damage mark, and
 * then the changes since that cursor, each as its name_hash() or as ALL_NAMES.
 *
 * The mark changes whenever bytes that were served may have failed their CRC32C. It names no object, so that a mount
 * cannot miss it by falling behind the log. */
#define CHANGES_ROUTE "changes"
