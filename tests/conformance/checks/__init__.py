"""Every check, in the order of a run. Each states its cost from the same tables that it sends."""

from tests.conformance.checks import differential, fidelity, multipart, overwrite, parallel, rapid

CHECKS = [*fidelity.CHECKS, differential.CHECK, parallel.CHECK, *multipart.CHECKS, rapid.CHECK, overwrite.CHECK]
