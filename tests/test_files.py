import pytest

from memkernel import InputError
from memkernel.files import read_text

TEXT = "# Größe: “5 €” … naïve\nx = 1\n"


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", ""), ("cp1252", ""), *((e, "\ufeff") for e in ("utf-8", "utf-16-le", "utf-16-be"))],
)
@pytest.mark.parametrize("text", [TEXT, "é", "", f'<?xml encoding="koi8-r"?>{TEXT}'])
def test_the_documented_encodings_are_read(tmp_path, caplog, text, encoding, mark):
    for ending in ("\n", "\r\n", "\r"):
        data = (mark + text.replace("\n", ending)).encode(encoding)
        (path := tmp_path / "kernel.py").write_bytes(data)
        assert read_text(path, 1000) == text and not caplog.records


@pytest.mark.parametrize("data", [b"\x7fELF\x02\x01\0\0\xff", TEXT.encode("utf-16-le")])
def test_other_bytes_are_refused(tmp_path, data):
    (path := tmp_path / "kernel.py").write_bytes(data)
    with pytest.raises(InputError, match="not a text file"):
        read_text(path, 1000)
