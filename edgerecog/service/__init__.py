"""The daemon: the main loop, the wiring of its components, and the systemd integration."""
