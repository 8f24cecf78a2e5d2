"""The HTTP server: proxy, sidecar and console."""
