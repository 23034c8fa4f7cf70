"""Zero-copy tensor memory for Linux boards with accelerators."""
