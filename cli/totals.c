#include "cli/totals.h"

#include "daemon/service/usage/usage.h"

void totals_add(Totals *totals, const json_t *row, double sign)
{
    const json_t *requests = json_object_get(row, "requests"), *bytes = json_object_get(row, "served_bytes");

    for (Outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
        totals->requests += sign * number_in(requests, outcome_names[outcome]);
    totals->writes += sign * number_in(requests, "write");
    totals->errors += sign * number_in(requests, "error");
    totals->ram += sign * number_in(bytes, "ram");
    totals->disk += sign * number_in(bytes, "disk");
    totals->peer += sign * number_in(bytes, "peer");
    totals->gcs += sign * (number_in(bytes, "upstream") + number_in(bytes, "forwarded"));
    totals->uploaded += sign * number_in(row, "uploaded_bytes");
    totals->waited += sign * (number_in(row, "wait_seconds") + number_in(row, "upload_wait_seconds"));
}
