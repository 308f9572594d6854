"""Damaged input gives a refusal that a person can read, and never a crash."""

import re
from collections import Counter
from importlib.resources import files
from random import Random

from lxml import etree

from pressrun.definition.checks import check_report
from pressrun.definition.limits import ParameterLimits
from pressrun.definition.model import Parameter, ParameterType
from pressrun.definition.package import Package, PackageLimits
from pressrun.definition.parameters import bind_parameters
from pressrun.runtime.errors import InvalidArgument, LimitExceeded

LIMITS = PackageLimits()
SAMPLE = Package.from_folder(files("pressrun_catalog") / "starters" / "invoice", LIMITS)
ODD_TEXT = [
    *"<>&\"'{}(),:;/\\.-+ \n\té٣😀",
    *("", "..", "0", "-1", "1e9", "9" * 5000, "{a.b:0}", "{}", "true", "FILE", "select", "--"),
]
TAGS = ["source", "query", "transform", "csv", "xlsx", "sheet", "default", "image", "{urn:a}pdf"]
ATTRIBUTES = ["src", "key", "order", "add", "default", "view", "filename", "timeZone", "{urn:a}b"]


def outcomes(attempt, rounds):
    random, seen = Random(20270101), Counter()
    for _ in range(rounds):
        try:
            attempt(random)
            seen["accepted"] += 1
        except (InvalidArgument, LimitExceeded) as refusal:
            seen[refusal.reason] += 1
            readable = re.fullmatch(r".{20,}[.?]", refusal.message, re.DOTALL)
            assert readable, refusal.message  # noqa: PT017
    return seen


def damaged(data, random):
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(data))
        patch = random.choice([random.randbytes(1), random.choice(ODD_TEXT).encode()])
        data[start : start + random.choice([0, 1, 1, 1, 9])] = patch
    return bytes(data)


def test_damaged_files():
    def attempt(random):
        name = random.choice(["report.xml", "report.xml", "invoice.sql"])
        check_report(Package({**SAMPLE.files, name: damaged(SAMPLE.files[name], random)}))

    assert {"accepted", "BAD_XML", "BAD_REPORT", "BAD_ENCODING"} <= set(outcomes(attempt, 400))


def test_well_formed_nonsense():
    def attempt(random):
        root = etree.fromstring(SAMPLE.files["report.xml"])
        element = random.choice([*root.iter(), *root, *root, root])
        text = "".join(random.choices(ODD_TEXT, k=random.randint(1, 2)))
        match random.randrange(5):
            case 0:
                element.tag = random.choice(TAGS)
            case 1:
                element.text = text
            case 2:
                etree.SubElement(element, random.choice(TAGS))
            case 3:
                element.set(random.choice(ATTRIBUTES), text)
            case 4:
                element.set(random.choice(element.keys() or ["name"]), text)
        check_report(Package({**SAMPLE.files, "report.xml": etree.tostring(root)}))

    assert {"accepted", "BAD_REPORT", "LUA_SYNTAX"} <= set(outcomes(attempt, 500))


def test_a_damaged_zip_is_refused_or_gives_the_same_files():
    data = SAMPLE.to_zip()

    def attempt(random):
        changed = bytearray(data)
        # The directory at the end is where a zip's structure is.
        for position in random.sample([*range(60), *range(-220, 0), *range(0, len(data), 40)], 2):
            changed[position] = random.randrange(256)
        assert Package.from_zip(bytes(changed), LIMITS) == SAMPLE

    assert {"accepted", "BAD_PACKAGE", "PACKAGE_TOO_LARGE"} <= set(outcomes(attempt, 1500))


def test_damaged_parameters():
    limits = ParameterLimits()
    texts = [b"-12", b"1200.50", b"true", b"2027-01-31", b"9999-12-31T23:59:59.999999+01:00"]

    def attempt(random):
        declared = [Parameter("p", random.choice(list(ParameterType)))]
        text = damaged(random.choice(texts) + b" " * 20, random).decode(errors="surrogateescape")
        bind_parameters(declared, {"p": [text]}, limits)

    assert set(outcomes(attempt, 2000)) == {"accepted", "BAD_PARAMETER"}
