from support.fixtures import clip, colours  # noqa: F401
