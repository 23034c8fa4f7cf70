"""The machine's segments and engines: configuration, listings and events."""
