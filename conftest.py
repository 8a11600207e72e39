# An installed Cupola registers these fixtures itself; this serves when plugin autoload is off.
pytest_plugins = ["cupola.testing.plugin"]
