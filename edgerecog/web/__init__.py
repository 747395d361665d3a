"""The set-up page, /metrics and /healthz. See docs/setup-page.md."""
