"""A config's text is read as its author meant it."""

import pytest

from pacssl.config.loading import read_config
from pacssl.utils.errors import InputError


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_the_same_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "c.yaml").write_bytes("budget: Café, réduit\t\r\nseed: 1\r\n".encode(encoding))
    assert read_config(tmp_path / "c.yaml") == {"budget": "Café, réduit", "seed": 1}


def test_a_repeated_key_is_refused(tmp_path):
    (tmp_path / "c.yaml").write_text("prior: {epochs: 1}\nprior: {sigma: 1}\n")
    with pytest.raises(InputError, match="line 2: prior is given twice"):
        read_config(tmp_path / "c.yaml")
