neat_sources += files('format.c', 'image.c')
