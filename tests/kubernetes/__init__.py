"""The Helm chart, rendered and run in a cluster."""
