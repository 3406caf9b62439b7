"""Lists of phrases, classes and tags, in the forms that people keep them in."""

import pytest

from labelmill.errors import LabelmillError
from labelmill.settings.ground import GroundSettings
from labelmill.storage.sources.name_lists import read_class_names, read_names
from labelmill.tasks.tags.vocabulary import Tag, read_tags

NAMES = ["hard hat", "no", "café"]
LISTS = {
    "lines.txt": "\ufeffhard\xa0hat\r\nno \r\ncafe\u0301",
    "column.csv": '"hard hat"\nno\ncafé\n',
    "header.csv": "name\nhard hat\nno\ncafé\n",
    "table.csv": "ID;Class;Colour\n0;hard hat;red\n1;no;\n2;café;\n",
    "table.tsv": "name\tnote\nhard hat\ta, b\nno\t\ncafé\t\n",
    "table.txt": "name,note\nhard hat,a\nno,\ncafé,\n",
    "list.json": '["hard hat", "no", "caf\\u00e9"]',
    "list.txt": '[\n "hard hat",\n "no",\n "café"\n]',
    "synonyms.json": '[["hard hat", "helmet"], ["no"], ["café"]]',
    "by-number.json": '{"2": "café", "0": "hard hat", "1": "no"}',
    "by-name.json": '{"café": 2, "hard hat": 0, "no": 1.0}',
    "coco.json": '{"categories": [{"id": 0, "name": "hard hat"}, {"id": 1, "name": "no"}, {"id": 2, "name": "café"}]}',
    "lines.jsonl": '{"name": "hard hat"}\n{"name": "no"}\n{"name": "café"}\n',
    "data.yaml": "train: images\nnames:\n  0: hard hat\n  1: no\n  2: café\n",
}


def saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return str(tmp_path / name), "utf-8-sig"


@pytest.mark.parametrize("name", LISTS)
def test_every_form_gives_the_same_names(tmp_path, name):
    file = saved(tmp_path, name, LISTS[name])
    assert [entry["name"] for entry in read_names(*file)] == read_class_names(*file) == NAMES


def test_a_class_keeps_its_number_and_a_line_its_commas(tmp_path):
    assert read_class_names(*saved(tmp_path, "a.csv", "id,name\n3.0,dog\n1.0,cat\n")) == ["", "cat", "", "dog"]
    assert read_class_names(*saved(tmp_path, "a.txt", "tench, Tinca\n\n[sic]\n")) == ["tench, Tinca", "", "[sic]"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '["dog", "cat"', "is not JSON"),
        ("a.txt", "['dog', 'cat']", "is not JSON"),
        ("a.json", '{"dog": "an animal"}', "not a list of names"),
        ("a.json", '[{"id": 1}]', "entry 1: it needs one `name`"),
        ("a.csv", "dog,cat\nowl,bee\n", "no column 'name'"),
        ("a.yaml", "names: [dog", "is not YAML"),
    ],
)
def test_what_is_no_list_of_names_is_refused(tmp_path, name, text, message):
    with pytest.raises(LabelmillError, match=message):
        read_names(*saved(tmp_path, name, text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"name": "dog", "synonyms": ["puppy", "man\'s friend"]}'),
        ("a.json", '[{"name": "dog", "synonyms": ["puppy", "man\'s friend"]}]'),
        ("a.json", '{"dog": ["puppy", "man\'s friend"]}'),
        ("pandas.csv", 'name,synonyms\ndog,"[\'puppy\', ""man\'s friend""]"\n'),
        ("a.csv", "name,synonyms\ndog,puppy | man's friend\n"),
    ],
)
def test_a_tags_synonyms(tmp_path, name, text):
    assert read_tags(*saved(tmp_path, name, text)) == [Tag("dog", None, ("puppy", "man's friend"))]


@pytest.mark.parametrize("fixed", ["airplane, bridge", ["airplane, bridge"], ["airplane", " bridge,"]])
def test_commas_part_phrases_in_text_and_in_a_forms_one_item(fixed):
    settings = GroundSettings.parse({"source": "a", "output": "b", "phrases": {"fixed": fixed}})
    assert settings.phrases.fixed == ["airplane", "bridge"]
