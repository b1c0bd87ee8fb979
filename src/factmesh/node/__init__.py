"""The daemon: its settings, the wiring of its parts, and its HTTP API."""
