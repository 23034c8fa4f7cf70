neat_sources += files('backend.c', 'engine.c', 'explain.c', 'link.c')
