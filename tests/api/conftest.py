from pipeline.fixtures import clip, colours  # noqa: F401
