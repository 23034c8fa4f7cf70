neat_sources += files('error.c', 'size.c')
subdir('kernel')
