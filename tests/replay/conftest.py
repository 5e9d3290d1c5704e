import pytest

from tests.replay.commands import Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
