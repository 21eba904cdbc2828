import fedaudit.transport.flower  # noqa: F401  It switches telemetry off, before a test imports flwr.
