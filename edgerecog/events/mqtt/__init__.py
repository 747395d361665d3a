"""The bridge from one gate to an MQTT broker. docs/fleets.md describes its topics and guarantees."""
