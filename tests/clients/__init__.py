"""Real GCS clients, run through the daemon."""
