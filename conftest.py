# An installed Cupola registers these fixtures itself; this serves when plugin autoload is off.
pytest_plugins = ["cupola.testing.plugin"]


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=30, help="builds to kill at random moments")
    parser.addoption("--seeds", type=int, default=5, help="models of each kind to generate")
