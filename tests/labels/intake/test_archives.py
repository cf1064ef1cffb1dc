import zipfile

import pytest

from foveal.core.errors import InputError
from foveal.labels.intake import archives
from foveal.labels.reading import read_dataset
from tests.label_sets import IMAGE, coco, codes, make, names, objects, one_object_in_each_format, picture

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


def test_a_zip_file_beside_loose_images_adds_its_own(tmp_path, photo):
    zipped(tmp_path / "set/more.zip", {"b.txt": ROW, "b.jpg": photo})
    dataset = read_dataset(make(tmp_path / "set", {"classes.txt": "cat", "a.txt": ROW, "a.jpg": IMAGE}))
    assert (names(dataset), objects(dataset)) == ({"all": ["a.jpg", "b.jpg"]}, [CAT, CAT])


@pytest.mark.parametrize(("edited", "found"), [(b"", []), (b"\0", ["archive-unused"])])
def test_the_zip_file_that_a_set_came_from_is_not_read_again(tmp_path, photo, edited, found):
    zipped(tmp_path / "set/export.zip", {"a.txt": "0 .5 .5 1 1", "a.jpg": photo})
    dataset = read_dataset(make(tmp_path / "set", {"classes.txt": "cat", "a.txt": ROW, "a.jpg": photo + edited}))
    assert (objects(dataset), codes(dataset)) == ([CAT], found)


@pytest.mark.parametrize("name", ["damaged.zip", "more.tar.gz"])
def test_an_archive_that_cannot_be_unpacked_beside_a_set_is_reported(tmp_path, name):
    files = {"classes.txt": "cat", "a.txt": ROW, "a.jpg": IMAGE, name: b"PK"}
    assert codes(read_dataset(make(tmp_path / "set", files))) == ["archive-unused"]


@pytest.mark.parametrize("given", ["", "labels.zip"])
def test_only_the_labels_may_be_zipped(tmp_path, given):
    zipped(tmp_path / "set/labels.zip", {"a.txt": ROW, "classes.txt": "cat"})
    assert objects(read_dataset(make(tmp_path / "set", {"images/a.jpg": IMAGE}) / given)) == [CAT]


@pytest.mark.parametrize("format", one_object_in_each_format())
def test_a_stray_picture_beside_a_zipped_set_changes_nothing(tmp_path, format):
    home = make(tmp_path / "in", one_object_in_each_format()[format])
    zipped(tmp_path / "set/export.zip", {str(f.relative_to(home)): f.read_bytes() for f in home.rglob("*.*")})
    dataset = read_dataset(make(tmp_path / "set", {"logo.png": IMAGE}))
    assert (names(dataset), objects(dataset)) == (names(read_dataset(home)), [CAT])
