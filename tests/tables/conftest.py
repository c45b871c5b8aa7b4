import pytest


@pytest.fixture
def write_table(tmp_path):
    def write_content(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content
