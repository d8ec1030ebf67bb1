"""An HTTP/1.1 server that can be watched, slowed, held and broken. It knows nothing of GCS."""
