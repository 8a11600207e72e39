# An installed Cupola registers these fixtures itself; this serves when plugin autoload is off.
pytest_plugins = ["cupola.testing.plugin"]


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=30, help="builds to kill at random moments")
