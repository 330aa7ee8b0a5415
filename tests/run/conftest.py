import pytest


@pytest.fixture(autouse=True)
def actors_end_with_the_test(tmp_path):
    yield
    (tmp_path / "over").touch()
