import pytest

from tests.system.deploy.engine import Engine
from tests.system.deploy.sandbox import sandbox


@pytest.fixture(scope="package")
def engine(small_model):
    with sandbox() as box:
        box.write("/var/lib/models/chat.gguf", small_model)
        box.write("/var/lib/models/embed.gguf", small_model)
        yield Engine(box)
