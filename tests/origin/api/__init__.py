"""The JSON and XML APIs: one handler for each call, found through `routes`."""
