from toolkit.on_demand import announcing  # noqa: F401
