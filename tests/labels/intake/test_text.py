import json
import unicodedata

import pytest

from tests.label_sets import IMAGE, coco, codes, make, names, objects, one_object_in_each_format, read, refusal, voc

NAME = "caf\u00e9 noir"
SETS = one_object_in_each_format(NAME)
SAVINGS = {
    "clean": lambda text: text.encode(),
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16, big end first": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
    "tabs": lambda text: text.replace("\n  ", "\n\t").replace(" 0.", "\t0.").encode(),
    "no-break spaces": lambda text: text.replace(" noir", "\xa0noir").encode(),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text).encode(),
}


@pytest.mark.parametrize("format", SETS)
@pytest.mark.parametrize("saving", SAVINGS)
def test_any_way_of_saving_gives_the_clean_result(tmp_path, format, saving):
    make(tmp_path, SETS[format])
    texts = [name for name, content in SETS[format].items() if content is not IMAGE]
    dataset = read(tmp_path, {name: SAVINGS[saving]((tmp_path / name).read_text("utf-8")) for name in texts})
    assert (dataset.format, objects(dataset)) == (format, [(NAME, 10, 20, 40, 60)])
    assert ("text-encoding" in codes(dataset)) == (saving == "Windows-1252")


@pytest.mark.parametrize("format", SETS)
def test_junk_upper_case_suffixes_and_nesting_change_nothing(tmp_path, format):
    files = {}
    for name, content in SETS[format].items():
        folder, _, base = f"my repo_test/export 1/{name}".rpartition("/")
        stem, suffix = base.rsplit(".", 1)
        files[f"{folder}/{stem}.{suffix.upper()}"] = content
        junk = (f"{folder}/._{base}", f"{folder}/.DS_Store", f"{folder}/Thumbs.db", f"__MACOSX/{folder}/{base}")
        files |= dict.fromkeys(junk, b"\x00\x05\x16\x07")
    dataset = read(tmp_path, files)
    assert (dataset.format, objects(dataset)) == (format, [(NAME, 10, 20, 40, 60)])
    assert [finding for finding in dataset.findings if finding.level == "warning"] == []
    assert "test" not in dataset.splits


def test_a_mac_stores_accents_in_file_names_differently(tmp_path):
    on_disk = unicodedata.normalize("NFD", "\u00e9t\u00e9 1.jpg")
    dataset = read(tmp_path, {"labels.json": coco(images=["\u00e9t\u00e9 1.jpg"]), on_disk: IMAGE})
    assert names(dataset) == {"all": [on_disk]}


def test_xml_is_read_in_the_encoding_it_declares(tmp_path):
    text = '<?xml version="1.0" encoding="GBK"?>' + voc(("\u732b", 1, 2, 3, 4))
    assert read(tmp_path, {"a.xml": text.encode("gbk"), "a.jpg": IMAGE}).class_map.names == ("\u732b",)


@pytest.mark.parametrize(("depth", "allowed"), [(500, True), (100_000, False)])
def test_json_nests_as_deep_as_the_parser_takes(tmp_path, depth, allowed):
    text = json.dumps(coco())[:-1] + f', "info": {"[" * depth}{"]" * depth}}}'
    files = {"labels.json": text, "a.jpg": IMAGE}
    assert objects(read(tmp_path, files)) if allowed else "labels.json: is nested deeper" in refusal(tmp_path, files)


@pytest.mark.parametrize(("depth", "allowed"), [(100, True), (101, False)])
def test_the_nesting_limit_of_xml_is_exact(tmp_path, depth, allowed):
    nested = "<a>" * (depth - 1) + "</a>" * (depth - 1) + "</annotation>"
    files = {"a.xml": voc(("cat", 1, 2, 3, 4)).replace("</annotation>", nested), "a.jpg": IMAGE}
    assert objects(read(tmp_path, files)) if allowed else "nested deeper" in refusal(tmp_path, files)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labels.json": '{"images": [\n{"id": 1,,}]}'}, "labels.json, line 2: is not valid JSON"),
        ({"train.json": coco(), "val.json": ""}, "val.json: is empty"),
        ({"b.xml": voc(("cat", 1, 2, 3, 4)), "a.xml": ""}, "a.xml: is not valid XML"),
        ({"a.txt": '1 1 9 1 9 9 1 9 cat 0\n1 1 8 1 8 8 1 8 "cat 0\n1 1 7 1 7 7 1 7 cat 0'}, "a quote is not closed"),
        ({"labels/a.txt": b"0 0.5\0\0\0"}, "a.txt: is not a text file"),
        ({"labels/a.txt": "", "data.yaml": "names: [a\nb: c"}, "data.yaml, line 2: is not valid YAML"),
    ],
)
def test_a_damaged_file_is_named_and_never_passed_over(tmp_path, files, cause):
    assert cause in refusal(tmp_path, files | {"a.jpg": IMAGE})


def with_classes(content):
    return {"classes.txt": content, "labels/a.txt": "0 0.25 0.5 0.3 0.5", "a.jpg": IMAGE}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("猫\r\n狗\r\n", "gbk"),
        ("人", "gbk"),
        ("person\nhelmet\n安全帽", "gbk"),
        ("人\n", "big5"),
        ("貓\n狗\n", "big5"),
        ("猫\n", "shift_jis"),
        ("ねこ\n犬\n", "shift_jis"),
        ("개\n", "euc_kr"),
        ("люди\nящик\n", "cp1251"),
        ("żółw\n", "cp1250"),
        ("kuş\n", "cp1254"),
    ],
)
def test_other_code_pages_are_refused(tmp_path, text, encoding):
    message = refusal(tmp_path, with_classes(text.encode(encoding)))
    assert "classes.txt" in message and "Save it again as UTF-8" in message


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("name", ["chèvre", "été", "maçã", "Größe", "boîte à œufs", "5 µm", "l\u2019âne", "aÉbÈcÀ"])
def test_short_western_names_are_read(tmp_path, name, encoding):
    assert read(tmp_path, with_classes(name.encode(encoding))).class_map.names == (name,)


def test_a_long_yaml_file_is_refused_for_its_length(tmp_path):
    message = refusal(tmp_path, with_classes("cat") | {"data.yaml": "names:\n" + "- cat\n" * 1_800_000})
    assert "over the limit of 10 MB" in message and "alias" not in message
