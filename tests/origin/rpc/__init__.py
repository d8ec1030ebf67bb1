"""The origin's gRPC API. It is imported when a client first speaks HTTP/2, since that takes a second."""
