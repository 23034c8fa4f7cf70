from cameras.guest.conftest import few_plugins  # noqa: F401
