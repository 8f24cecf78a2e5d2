"""One file per API dialect, and server-sent events. Pure: bytes in, Segments out."""
