import io
import stat
import struct
import subprocess
import sys
import zipfile

import pytest

from pressrun.definition.package import Package, PackageLimits
from pressrun.runtime.errors import InvalidArgument, LimitExceeded

LIMITS = PackageLimits()


def naming(path):
    return f'<report name="r">\n<query name="q" src="{path}"/></report>'.encode()


FILES = {"report.xml": naming("sql/café.sql"), "sql/café.sql": b"select 1"}


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def test_a_folder_gives_only_the_files_that_the_report_names(tmp_path):
    folder = saved(tmp_path, {**FILES, ".env": b"PASSWORD=x", "sql/old.sql": b"select 0"})

    assert Package.from_folder(folder, LIMITS).files == FILES


def test_the_same_files_give_the_same_zip_and_digest():
    package, reordered = Package(FILES), Package(dict(reversed(FILES.items())))

    assert (package.to_zip(), package.digest) == (reordered.to_zip(), reordered.digest)
    assert Package.from_zip(package.to_zip(), LIMITS) == package
    with zipfile.ZipFile(io.BytesIO(package.to_zip())) as archive:
        assert archive.read("pressrun-package.json") == b'{"format_version": 1}'
        assert {entry.date_time for entry in archive.infolist()} == {(1980, 1, 1, 0, 0, 0)}


def test_the_digest_tells_a_name_from_its_content():
    assert Package({"ab": b"c"}).digest != Package({"a": b"bc"}).digest


@pytest.mark.parametrize(
    "entries",
    [
        FILES,
        {f"sales\\{name}".replace("/", "\\"): content for name, content in FILES.items()},
        {
            "sales/": b"",
            "sales/report.xml": FILES["report.xml"],
            "sales/sql/cafe\u0301.sql": b"select 1",
            "sales/.DS_Store": b"\0",
            "__MACOSX/sales/._report.xml": b"\0",
        },
    ],
    ids=["contents", "Windows", "macOS"],
)
def test_a_zip_that_a_user_made_opens(entries):
    assert Package.from_zip(zipped(entries), LIMITS).files == FILES


def link_entry():
    entry = zipfile.ZipInfo("link.sql")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ({"../escape.sql": b""}, "PATH_OUTSIDE_REPORT"),
        ({"a\\..\\..\\escape.sql": b""}, "PATH_OUTSIDE_REPORT"),
        ({"/escape.sql": b""}, "PATH_OUTSIDE_REPORT"),
        ({"C:\\escape.sql": b""}, "PATH_OUTSIDE_REPORT"),
        ({link_entry(): b"../escape.sql"}, "PATH_OUTSIDE_REPORT"),
        ({"./report.xml": b""}, "BAD_PACKAGE"),
        ({"pressrun-package.json": b"[]"}, "BAD_PACKAGE"),
        ({"pressrun-package.json": b'{"format_version": 2}'}, "PACKAGE_TOO_NEW"),
        ({"report.xml": b'<!DOCTYPE r [<!ENTITY a "aa">]><report>&a;</report>'}, "XML_DOCTYPE"),
        ({"report.xml": '<!DOCTYPE r SYSTEM "r.dtd"><r/>'.encode("utf-16")}, "XML_DOCTYPE"),
        ({"report.xml": naming("other.sql")}, "FILE_MISSING"),
    ],
)
def test_an_unsound_zip_is_refused(extra, reason):
    with pytest.raises(InvalidArgument) as refusal:
        Package.from_zip(zipped({**FILES, **extra}), LIMITS)

    assert refusal.value.reason == reason


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"<report/>", "not a readable zip"),
        (zipped(FILES)[:-30], "not a readable zip"),
        (zipped(FILES, zipfile.ZIP_BZIP2), "other than deflate"),
        (zipped({"a/report.xml": b"", "b/report.xml": b""}), "several reports"),
        (zipped({"Report.xml": b""}), "Letter case"),
    ],
    ids=["not a zip", "cut short", "bzip2", "two reports", "letter case"],
)
def test_a_zip_that_is_no_package_says_why(data, expected):
    with pytest.raises(InvalidArgument, match=expected):
        Package.from_zip(data, LIMITS)


@pytest.mark.parametrize(
    ("extra", "setting"),
    [
        ({"zeros": bytes(LIMITS.max_package_bytes)}, "MAX_PACKAGE_BYTES"),
        ({str(number): b"" for number in range(500)}, "MAX_PACKAGE_FILES"),
        ({"a/" * 9 + "b": b""}, "MAX_PACKAGE_DEPTH"),
        ({"report.xml": b"<a>" * 100_000}, "MAX_REPORT_DEPTH"),
        ({"report.xml": b"<a>" + b"<b/>" * 100_000}, "MAX_REPORT_ELEMENTS"),
    ],
)
def test_passing_a_limit_names_its_setting(extra, setting):
    with pytest.raises(LimitExceeded, match=f"PRESSRUN_{setting}"):
        Package.from_zip(zipped({**FILES, **extra}), LIMITS)


def test_an_entry_that_understates_its_size_is_refused():
    size = 2_000_003
    data = zipped({**FILES, "zeros": bytes(size)})

    with pytest.raises(InvalidArgument, match="not a readable zip"):
        Package.from_zip(data.replace(struct.pack("<I", size), struct.pack("<I", 9)), LIMITS)


def test_a_folder_is_held_to_the_size_limit(tmp_path):
    folder, size = saved(tmp_path, FILES), sum(map(len, FILES.values()))

    assert Package.from_folder(folder, PackageLimits(max_package_bytes=size)).files == FILES
    with pytest.raises(LimitExceeded, match="PRESSRUN_MAX_PACKAGE_BYTES"):
        Package.from_folder(folder, PackageLimits(max_package_bytes=size - 1))


@pytest.mark.parametrize("path", ["../private.sql", "link.sql", "up/private.sql", "{parent}"])
def test_a_folder_cannot_reach_outside_itself(tmp_path, path):
    private = saved(tmp_path, {"private.sql": b"select 0"}) / "private.sql"
    folder = saved(tmp_path / "report", {"report.xml": naming(path.format(parent=private))})
    (folder / "link.sql").symlink_to(private)
    (folder / "up").symlink_to(tmp_path)

    with pytest.raises(InvalidArgument, match=r"report\.xml, line 2: .* leads outside"):
        Package.from_folder(folder, LIMITS)


def test_a_link_within_the_folder_is_followed(tmp_path):
    folder = saved(tmp_path, {**FILES, "report.xml": naming("link.sql")})
    (folder / "link.sql").symlink_to("sql/café.sql")

    assert Package.from_folder(folder, LIMITS).files["link.sql"] == b"select 1"


def test_a_file_named_in_another_letter_case_is_pointed_out(tmp_path):
    folder = saved(tmp_path, {**FILES, "report.xml": naming("sql/Café.SQL")})

    with pytest.raises(InvalidArgument, match=r"line 2: .*write sql/café\.sql"):
        Package.from_folder(folder, LIMITS)


def test_what_the_client_imports_stays_light():
    script = (
        "import sys, pressrun.definition.package, pressrun.definition.parameters;"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "lxml" in loaded
    assert not {"pyarrow", "sqlglot", "reportlab", "duckdb"}.intersection(loaded)
