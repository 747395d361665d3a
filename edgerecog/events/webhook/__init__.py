"""The bridge from one gate to an HTTP endpoint. docs/webhooks.md describes its requests and guarantees."""
