"""Damage that knows the form of what it damages, and so gets past the first check."""

import io
import re
import stat
import warnings
import zipfile
from collections import defaultdict
from copy import deepcopy

import yaml
from lxml import etree

ODD_TEXT = [
    *"<>&\"'`{}[](),:;/\\.-+*#%?$=_ \n\té٣²ß😀\u00a0\u200b\u202e",
    *("", "..", "--", "/*", "{}", "{{", "{a.b:0}", "true", "null", "NaN", "select", "data:"),
    *("0", "00", "1", "-1", "0.0", "1e9", "1e999", "99999", "2147483648", "9" * 39, "9" * 5000),
]
NOT_IN_XML = ["\0", "\x07", "\uffff"]
_WORD = re.compile(r"\w+|.", re.DOTALL)
_LONGEST = 100_000


def text(random, sample, words=()):
    """A few changes to its words and signs. `words` are others of its language."""
    parts = _WORD.findall(sample)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        start = random.randrange(len(parts) + 1)
        span = slice(start, start + random.choice([0, 1, 1, 1, 2, 4]))
        match random.randrange(20):
            case 0:
                # Work that grows faster than the input shows only on a long one.
                piece = "".join(parts[span])
                parts[span] = [piece * (random.choice([300, _LONGEST]) // (len(piece) or 1))]
            case 1 | 2:
                parts[span] = parts[span] * 2
            case 3 | 4:
                parts[span] = []
            case 5 | 6 | 7 | 8:
                parts[span] = [random.choice(ODD_TEXT)]
            case _:
                parts[span] = [random.choice(words or ODD_TEXT)]
    return "".join(parts)


def words_of(samples):
    return sorted({word for sample in samples for word in _WORD.findall(sample)})


def raw(random, data):
    """As a bad disk or a wrong encoding would."""
    data = bytearray(data)
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(data) + 1)
        patch = random.choice([random.randbytes(1), random.choice(ODD_TEXT).encode()])
        data[start : start + random.choice([0, 1, 1, 1, 9])] = patch
    return bytes(data)


class XmlMutator:
    """Keeps a document well-formed, and draws on what the samples have in the same places."""

    def __init__(self, samples, choices):
        """`choices` are lists of values, of which an attribute that takes one may take all."""
        self._children, self._attributes = defaultdict(list), defaultdict(list)
        self._values = defaultdict(list)
        for element in (each for root in samples for each in root.iter(etree.Element)):
            self._children[element.tag].extend(element.iterchildren(etree.Element))
            self._attributes[element.tag].extend(element.attrib)
            self._values[element.tag].append(element.text or "")
            for name, value in element.items():
                self._values[f"@{name}"].append(value)
        for values in self._values.values():
            seen = set(values)
            values.extend(value for each in choices if seen & set(each) for value in each)
        self._words = {place: words_of(values) for place, values in self._values.items()}
        self._tags = [*self._children, "{urn:a}pdf"]

    def __call__(self, random, sample, within="."):
        root = deepcopy(sample)
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            tops = root.xpath(within) or [root]
            self._change(random, random.choice([e for t in tops for e in t.iter(etree.Element)]))
        return etree.tostring(root, encoding="utf-8")

    def _change(self, random, element):
        parent = element.getparent()
        match random.randrange(14):
            case 0:
                element.tag = random.choice(self._tags)
            case 1 if parent is not None:
                parent.remove(element)
            case 2 if parent is not None:
                for _ in range(random.choice([1, 1, 1, 20])):
                    element.addnext(deepcopy(element))
            case 3 | 4 if self._children[element.tag]:
                child = deepcopy(random.choice(self._children[element.tag]))
                element.insert(random.randint(0, len(element)), child)
            case 5 if element.attrib:
                del element.attrib[random.choice(element.keys())]
            case 6 | 7 if (element.text or "").strip() or random.random() < 0.2:
                element.text = self._value(random, element.tag, element.text)
            case _:
                name = random.choice([*self._attributes[element.tag], "{urn:a}b"])
                element.set(name, self._value(random, f"@{name}", element.get(name)))

    def _value(self, random, place, present):
        seen = random.choice(self._values.get(place) or [""])
        if seen.isdecimal() and random.random() < 0.5:
            return random.choice(["0", "1", "0.1", "+02", " 6 ", "24", "100", "200", "999", "1000"])
        changed = text(random, present or seen, self._words.get(place))
        return random.choice([seen, seen, changed, changed, random.choice(ODD_TEXT)])


def formula(random, leaves, forms, functions, depth=2):
    """An expression that is likely to parse: each `@` of a form is filled with a smaller one."""
    if not depth or random.random() < 0.25:
        return random.choice(leaves)
    call = f"{random.choice(functions)}({', '.join('@' * random.randrange(4))})"
    form = random.choice([call, random.choice(forms)])
    if "@" in form and random.random() < 0.05:
        # Planning can take a time that doubles with each level.
        hole = random.choice([index for index, sign in enumerate(form) if sign == "@"])
        form = f"({form[:hole]}" * 25 + "@" + f"{form[hole + 1 :]})" * 25
        return form.replace("@", random.choice(leaves))
    return re.sub("@", lambda _: formula(random, leaves, forms, functions, depth - 1), form)


_ODD_YAML = [
    *("~", "[]", "{}", "[[a]]", "{a: {b: c}}", "{[a]: b}", "*nowhere", "&a [*a]", "&b {<<: *b}"),
    *("!!binary x", "!!python/name:os.name x", "!!null [a]", "${UNSET_IN_TESTS}", "$${A}", "|"),
    *(r'"\0"', r'"\ud800"', r'"\ud83d\ude00"', r'"\U00110000"', r'"\UFFFFFFFF"', "[" * 600),
]
_YAML_LINE = re.compile(r"(?P<key>[\s-]*\w+: )(?P<value>.*)")


def yaml_lines(random, sample, lines, words):
    """`lines` and `words` are those of all samples."""
    own = sample.splitlines()
    for _ in range(random.choice([1, 1, 2])):
        index = random.randrange(len(own))
        pair = _YAML_LINE.fullmatch(own[index])
        match random.randrange(8):
            case 0:
                own.insert(index, random.choice([*lines, "---", "...", "%YAML 1.1"]))
            case 1:
                own[index] = random.choice(["", " " + own[index], own[index].lstrip()])
            case 2 if pair:
                own[index] = pair["key"] + random.choice(_ODD_YAML)
            case 3 if random.random() < 0.1:
                own.insert(index, _merges_of_merges(random.choice([2, 40])))
            case 4 | 5 | 6 if pair:
                value = text(random, pair["value"].strip('"'), [*words, *NOT_IN_XML])
                quoted = yaml.dump(value, Dumper=yaml.SafeDumper, default_style='"', width=10**9)
                own[index] = pair["key"] + quoted.strip()
            case _:
                own[index] = text(random, own[index], words)
    return "\n".join(own).encode()


def _merges_of_merges(depth):
    merges = (f"&m{n + 1} {{<<: [*m{n}, *m{n}]}}" for n in range(depth))
    return f"<<: [&m0 {{name: a}}, {', '.join(merges)}]"


def zip_bytes(random, data):
    changed = bytearray(data)
    # The first header, and the directory at the end, are where a zip's structure is.
    for position in random.sample([*range(60), *range(-220, 0), *range(0, len(data), 40)], 2):
        changed[position] = random.choice([0, 255, random.randrange(256)])
    return bytes(changed)


def zip_entries(random, files):
    """A sound zip, of entries with odd names, kinds or contents."""
    folder = random.choice(["", "", "sales/", "a\\b\\", "./", "../", "/", "C:", "a/" * 20])
    entries = [(folder + name, content) for name, content in files.items()]
    name, content = random.choice(entries)
    odd = random.choice([(text(random, name), content), (name, raw(random, content))])
    entries.insert(random.randrange(len(entries)), odd)
    if random.random() < 0.7:
        entries.remove((name, content))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive, warnings.catch_warnings(action="ignore"):
        for name, content in entries:
            entry = zipfile.ZipInfo(name[:10_000])
            entry.external_attr = random.choice([stat.S_IFLNK, *[stat.S_IFREG] * 30]) << 16
            method = random.choice([zipfile.ZIP_BZIP2, *[zipfile.ZIP_STORED] * 30])
            archive.writestr(entry, content, method)
    return buffer.getvalue()
