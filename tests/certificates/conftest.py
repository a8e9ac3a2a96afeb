import json
import os
from dataclasses import fields

import pytest

from pacssl.certificates.certificate import Certificate, verify
from pacssl.utils.errors import InputError


@pytest.fixture
def refusal(tmp_path):
    """Gives the message with which a record fails to verify, or "". By default it is resealed."""

    def check(record, reseal=True):
        path = tmp_path / "record.json"
        path.write_text(json.dumps(record))
        if reseal and record["format_version"] > 1:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(os, "fsync", lambda _: None)
                Certificate(**{f.name: record[f.name] for f in fields(Certificate)}).save(path)
        try:
            verify(path)
        except InputError as error:
            return str(error)
        return ""

    return check
