neat_sources += files()
