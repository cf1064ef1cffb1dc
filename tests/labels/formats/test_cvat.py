import pytest

from tests.label_sets import IMAGE, bitmaps, codes, cvat_image, cvat_video, keypoints, objects, read, refusal, rotated


def lefts(folder, labels, frames=range(5)):
    """By file name, where the track's box starts."""
    dataset = read(folder, {"annotations.xml": labels} | {f"images/frame_{frame:06d}.png": IMAGE for frame in frames})
    split = dataset.splits["all"]
    assert set(split.track_ids) == {7} and split.frames.tolist() == [1, 2, 3, 4, 5]
    return {int(split.path(image).stem[-6:]): box[0] for image, box in zip(split.owners, split.boxes, strict=True)}


def test_outside_boxes_leave_no_ghosts(tmp_path):
    labels = cvat_video((0, 0, 0, 1), (1, 5, 0, 0), (2, 9, 1, 1), (4, 30, 0, 1))
    assert lefts(tmp_path, labels) == {0: 0, 1: 5, 4: 30}


def test_key_frames_are_interpolated_and_last_until_marked_outside(tmp_path):
    assert lefts(tmp_path, cvat_video((0, 0, 0, 1), (3, 30, 0, 1))) == {0: 0, 1: 10, 2: 20, 3: 30, 4: 30}
    assert lefts(tmp_path, cvat_video((0, 0, 0, 1), (2, 30, 1, 1))) == {0: 0, 1: 15}


@pytest.mark.parametrize("numbers", [(13, 19, 22), (1, 3, 4)])
def test_the_start_frame_and_step_are_honoured(tmp_path, numbers):
    labels = cvat_video((numbers[0], 0, 0, 1), (numbers[1], 20, 0, 1), (numbers[2], 20, 1, 1), start=10, step=3)
    assert lefts(tmp_path, labels, range(10, 23, 3)) == {13: 0, 16: 10, 19: 20}


def test_a_shape_past_the_last_frame_is_refused(tmp_path):
    assert "on frame 5, but the task has frames 0 to 4" in refusal(
        tmp_path, {"annotations.xml": cvat_video((5, 0, 0, 1))}
    )


def test_masks_rotated_boxes_and_ellipses(tmp_path):
    shapes = """<mask label="cat" rle="1, 3, 2" left="10" top="20" width="3" height="2"/>
        <box label="cat" xtl="30" ytl="35" xbr="70" ybr="45" rotation="90.0"/>
        <ellipse label="cat" cx="50" cy="40" rx="20" ry="5"/><polyline label="cat" points="1,2;3,4"/>"""
    dataset = read(tmp_path, {"annotations.xml": cvat_image(shapes), "a.jpg": IMAGE})
    assert objects(dataset) == [("cat", 10, 20, 13, 22), ("cat", 45, 20, 55, 60), ("cat", 30, 35, 70, 45)]
    assert bitmaps(dataset.splits["all"], 0)[0][20:22, 10:13].tolist() == [[0, 1, 1], [1, 0, 0]]
    assert set(codes(dataset)) == {"shape-skipped", "mask-missing"}
    assert rotated(dataset) == [(0, 0, 0, 0, 0), (50, 40, 40, 10, 90), (0, 0, 0, 0, 0)]


@pytest.mark.parametrize("box", ["", '<box label="cat" xtl="5" ytl="20" xbr="40" ybr="60"/>'])
def test_a_skeleton_gives_a_box_unless_boxes_were_drawn_and_its_points_are_no_classes(tmp_path, box):
    points = (("paw", "10,60", 0), ("ear", "40,20", 0), ("tail", "7,7", 1))
    skeleton = "".join(f'<points label="{name}" outside="{out}" points="{at}"/>' for name, at, out in points)
    labels = "<label><name>cat</name></label><label><name>paw</name><parent>cat</parent></label>"
    text = cvat_image(f'<skeleton label="cat">{skeleton}</skeleton>{box}')
    text = text.replace("<image", f"<meta><job><labels>{labels}</labels></job></meta><image")
    dataset = read(tmp_path, {"annotations.xml": text, "a.jpg": IMAGE})
    assert (objects(dataset), dataset.class_map.names) == ([("cat", 5 if box else 10, 20, 40, 60)], ("cat",))
    assert keypoints(dataset) == [{"paw": (10, 60, 2), "ear": (40, 20, 2)}]
    assert codes(dataset) == ([] if box else ["box-from-keypoints"])
