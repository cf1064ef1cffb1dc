from concurrent.futures import ThreadPoolExecutor

from foveal.core.files import write_atomically


def test_threads_write_side_by_side_with_ordinary_permissions(tmp_path):
    contents = {tmp_path / f"{number}.txt": str(number) * 10_000 for number in range(200)}
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write_atomically, contents, contents.values()))
    assert {path: path.read_text() for path in tmp_path.iterdir()} == contents
    (tmp_path / "plain").touch()
    assert len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
