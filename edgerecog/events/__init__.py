"""Event delivery: the message schema, the journal, the ZeroMQ publisher and subscriber, and MQTT."""
