from support.fixtures import clip, colours, nothing_leaks  # noqa: F401
