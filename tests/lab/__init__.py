"""The QEMU lab: `runner` boots a guest, and the other modules serve the tests inside it."""
