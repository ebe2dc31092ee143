import pytest

from tests.support.product import Service


@pytest.fixture(scope="module")
def service(module_workspace):
    """With a token to write, and `reader` to look."""
    running = Service(module_workspace, token="writer", HPO_READ_TOKEN="reader").ready()
    yield running
    assert running.stop() == 0
    assert "Traceback" not in running.log.read_text()
