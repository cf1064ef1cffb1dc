import zipfile

import pytest

from foveal.core.errors import InputError
from foveal.labels.intake import archives
from foveal.labels.reading import read_dataset
from tests.label_sets import coco, codes, make, names, objects, picture

ROW, CAT = "0 0.25 0.5 0.3 0.5", ("cat", 10, 20, 40, 60)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/foveal/archives"


@pytest.fixture
def photo(tmp_path):
    return picture(tmp_path / "photo.jpg").read_bytes()


def zipped(path, files):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def test_a_zip_file_is_unpacked_once_and_again_when_it_changes(tmp_path, photo, cache):
    files = {"pets/classes.txt": "cat", "pets\\labels\\é.txt": ROW, "pets/images/é.jpg": photo, "__MACOSX/._a": ""}
    source = zipped(tmp_path / "set/export.ZIP", files)
    content, first, second = source.read_bytes(), read_dataset(source), read_dataset(source)
    assert (objects(first), names(first), codes(second)) == ([CAT], {"all": ["é.jpg"]}, ["image-extracted"])
    assert len(list(cache.iterdir())) == 1 and list(source.parent.iterdir()) == [source]
    assert source.read_bytes() == content
    assert read_dataset(zipped(source, files | {"pets/classes.txt": "hamster"})).class_map.names == ("hamster",)


def test_a_folder_of_zip_files_is_one_set(tmp_path, photo):
    zipped(tmp_path / "set/train.zip", {"train/labels/a.txt": ROW, "train/images/a.jpg": photo})
    zipped(tmp_path / "set/valid.zip", {"labels/b.txt": ROW, "images/b.jpg": photo})
    dataset = read_dataset(
        make(tmp_path / "set", {"data.yaml": "train: train/images\nval: valid/images\nnames: [cat]"})
    )
    assert (names(dataset), objects(dataset, "val")) == ({"train": ["a.jpg"], "val": ["b.jpg"]}, [CAT])
    outer = zipped(tmp_path / "all.zip", {file.name: file.read_bytes() for file in (tmp_path / "set").iterdir()})
    assert names(read_dataset(outer)) == names(dataset)


def test_only_the_images_may_be_zipped(tmp_path, photo):
    zipped(tmp_path / "set/images.zip", {"a.jpg": photo})
    assert objects(read_dataset(make(tmp_path / "set", {"labels.json": coco()}))) == [CAT]


def marked_encrypted(content):
    at = content.index(b"PK\x01\x02") + 8
    return content[:at] + bytes([content[at] | 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("files", "change", "cause"),
    [
        ({"a.txt": ROW}, marked_encrypted, "is encrypted"),
        ({"a.txt": ROW}, lambda content: content[:-30], "damaged zip file"),
        ({"a.txt": ROW * 9}, lambda content: content[:38] + b"\0\0\0" + content[41:], "damaged zip file"),
        ({"a.txt": ROW, "../b.txt": ROW}, bytes, "leads outside the archive"),
        ({"a.txt": bytes(10**6)}, bytes, "over the limit of 100 times its size"),
    ],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(tmp_path, monkeypatch, cache, files, change, cause):
    monkeypatch.setattr(archives, "_ALWAYS_ALLOWED_BYTES", 1000)
    source = zipped(tmp_path / "set.zip", files)
    source.write_bytes(change(source.read_bytes()))
    with pytest.raises(InputError, match=cause):
        read_dataset(source)
    assert not list(cache.iterdir())
