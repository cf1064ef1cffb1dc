import pytest

from tests.label_sets import IMAGE, coco, codes, names, objects, one_object_in_each_format, read, refusal

CAT = [("cat", 10, 20, 40, 60)]
PLAIN = "filename,class,xmin,ymin,xmax,ymax\n"


def table(tmp_path, text):
    return read(tmp_path, {"boxes.csv": text, "a.jpg": IMAGE})


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\n\na.jpg,100,80,cat,10,20,40,60",
        ",X2,Y2,X1,Y1,Label,Image Path\n0,40,60,10,20,cat,C:\\photos\\a.jpg",
        "image_id,class_id,class_name,x_min,y_min,x_max,y_max\na,3,cat,10,20,40,60",
        "file,name,left,top,right,bottom\na.jpg,cat,10,20,40,60",
        "name,label,x0,y0,x1,y1\na.jpg,cat,10,20,40,60",
        "image,label,x,y,width,height\na.jpg,cat,10,20,30,40",
        "image,width,height,label,x,y,w,h\na.jpg,100,80,cat,10,20,30,40",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ncat,10,20,30,40,a.jpg,100,80",
        ",label,x,y,h,w\na.jpg,cat,10,20,40,30",
        "image,label,cx,cy,w,h\na.jpg,cat,25,40,30,40",
        "image,label,x_center,y_center,width,height\na.jpg,cat,.25,.5,.3,.5",
        "xmin,xmax,ymin,ymax,Frame,Label\n10,40,20,60,a.jpg,cat",
        "image,label,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,cat,10,20,40,20,40,60,10,60",
        'image_id,width,height,bbox,label\na,100,80,"[10, 20, 30, 40]",cat\na,100,80,"[40, 20, 30, 0]",cat',
        'Boxes, March\n;;\n"File";"Class";"XMin";"YMin";"XMax";"YMax";\na.jpg;cat;10,0;20,000;40;60;\n;;;;;;',
        "a.jpg,10,20,40,60,cat",
        "sep=;\na.jpg;1e1;20,0;40;60;cat",
        '"C:/my photos/a.jpg";10.0;20.0;40.0;60.0;cat',
        "sep=\t\nfilename\tclass\txmin\tymin\txmax\tymax\r\na.jpg\tcat\t10\t20\t40\t60",
    ],
)
def test_the_usual_columns(tmp_path, text):
    dataset = table(tmp_path, text)
    assert (dataset.format, objects(dataset)) == ("csv", CAT)
    assert "size-mismatch" not in codes(dataset)


def test_open_images(tmp_path):
    rows = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
    rows += "a,xclick,/m/01yrx,1,0.1,0.4,0.25,0.75,0\na,xclick,/m/01yrx,1,0,1,0,1,1\n"
    files = {"validation-annotations-bbox.csv": rows, "class-descriptions.csv": "/m/01yrx,cat\n", "a.jpg": IMAGE}
    dataset = read(tmp_path, files)
    assert objects(dataset, "val") == [*CAT, ("cat", 0, 0, 100, 80)]
    assert (dataset.splits["val"].crowd.tolist(), dataset.splits["val"].scores) == ([False, True], None)


@pytest.mark.parametrize(("split", "nothing"), [("split", ""), ("usage", "0")])
def test_splits_scores_and_background(tmp_path, split, nothing):
    rows = f"{split},score,{PLAIN}TRAINING,0.5,a.jpg,cat,10,20,40,60\nvalid,,b.jpg," + f",{nothing}" * 4
    dataset = read(tmp_path, {"boxes.csv": rows, "a.jpg": IMAGE, "b.jpg": IMAGE})
    assert names(dataset) == {"train": ["a.jpg"], "val": ["b.jpg"]}
    assert (dataset.splits["train"].scores.tolist(), objects(dataset, "val")) == ([0.5], [])


def test_a_file_for_the_whole_set_gives_way_to_those_for_its_splits(tmp_path):
    a, b = "a.jpg,cat,10,20,40,60\n", "b.jpg,cat,10,20,40,60\n"
    files = {"cats.csv": PLAIN + a + b, "train_labels.csv": PLAIN + a, "test_labels.csv": PLAIN + b}
    dataset = read(tmp_path, files | {"a.jpg": IMAGE, "b.jpg": IMAGE})
    assert (names(dataset), codes(dataset)) == ({"train": ["a.jpg"], "test": ["b.jpg"]}, ["labels-unused"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,label,x,y,w,h\na.jpg,cat,.25,.5,.3,.4", "corners or at their centres"),
        ("image,label,x,y,w,h\na.jpg,cat,80,60,40,40", "corners or at their centres"),
        ("image,width,height,xmin,ymin\na.jpg,100,80,10,20", "give the images' sizes"),
        ("image,width,height,x,y,width,height\na.jpg,100,80,10,20,30,40", "two columns called 'width'"),
        ('image,bbox\na.jpg,"[10, 20, 40, 60]"', "may hold corners"),
        ("image,cx,cy,w,h,angle\na.jpg,25,40,30,40,1.2", "turns the boxes"),
        (PLAIN + "a.jpg,cat,10,5,20,40,60", "line 2: has 7 fields"),
        (PLAIN + "a.jpg,cat,10,x,40,60", "line 2: ymin is 'x'"),
        (PLAIN + 'a.jpg,cat,10,20,"1,024",60', "decimals or thousands"),
        ("a.jpg,10,20,40,60,cat\na.jpg,50,50,30,20,cat", "line 2: has no header, and its boxes are not corners"),
        ("a.jpg,1,10,20,40,60", "no labels in a known format"),
        (PLAIN + "a.jpg,,10,20,40,60", "'class' is empty"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, cause):
    assert cause in refusal(tmp_path, {"boxes.csv": text, "a.jpg": IMAGE})


@pytest.mark.parametrize("format", ["voc", "yolo", "mot"])
def test_a_table_beside_other_labels_changes_nothing(tmp_path, format):
    files = one_object_in_each_format()[format]
    dataset = read(tmp_path / "with", files | {"train_labels.csv": PLAIN + "a.jpg,dog,1,2,3,4"})
    assert (dataset.format, objects(dataset), codes(dataset)) == (format, CAT, codes(read(tmp_path / "without", files)))


def test_mot_with_a_header_stays_mot(tmp_path):
    rows = "frame,id,bb_left,bb_top,bb_width,bb_height\n1,1,10,20,30,40\n"
    assert read(tmp_path, {"gt/gt.csv": rows, "img1/000001.jpg": IMAGE}).format == "mot"


def test_a_table_of_numbers_alone_is_not_mot(tmp_path):
    dataset = read(tmp_path, {"gt.csv": "image_id,class_id,xmin,ymin,xmax,ymax\n7,3,10,20,40,60", "7.jpg": IMAGE})
    assert (dataset.format, objects(dataset)) == ("csv", [("3", 10, 20, 40, 60)])


@pytest.mark.parametrize("missing", ["nan", "", "inf"])
def test_a_missing_coordinate_costs_only_its_box(tmp_path, missing):
    dataset = table(tmp_path, f"image,label,x,y,w,h\na.jpg,cat,10,20,30,40\na.jpg,cat,10,{missing},30,40")
    assert (objects(dataset), codes(dataset)) == (CAT, ["box-invalid"])


@pytest.mark.parametrize("score", ["87", "87%", "0.87"])
def test_scores_may_be_percentages(tmp_path, score):
    dataset = table(tmp_path, f"confidence,{PLAIN}{score},a.jpg,cat,10,20,40,60")
    assert dataset.splits["all"].scores.tolist() == pytest.approx([0.87])


def test_track_ids_are_kept_and_other_columns_reported(tmp_path):
    dataset = table(tmp_path, f"track_id,nose_x,nose_y,colour,{PLAIN}7,15,25,red,a.jpg,cat,10,20,40,60")
    assert (objects(dataset), dataset.splits["all"].track_ids.tolist()) == (CAT, [7])
    assert codes(dataset) == ["keypoints-unused", "fields-unused"] and dataset.findings[1].message == "'colour'"


@pytest.mark.parametrize(("name", "trained"), [("batch2", ["a.jpg", "b.jpg"]), ("holdout", ["a.jpg"])])
@pytest.mark.parametrize("format", ["csv", "json"])
def test_a_further_batch_beside_train_is_trained_on(tmp_path, name, trained, format):
    def labels(image):
        return f"{PLAIN}{image},cat,10,20,40,60" if format == "csv" else coco(images=[image])

    files = {f"train.{format}": labels("a.jpg"), f"{name}.{format}": labels("b.jpg"), "a.jpg": IMAGE, "b.jpg": IMAGE}
    assert names(read(tmp_path, files)) == {"train": trained}


def test_a_class_in_a_table_with_no_header_may_start_with_a_number(tmp_path):
    assert objects(table(tmp_path, "a.jpg,10,20,40,60,50 km/h")) == [("50 km/h", 10, 20, 40, 60)]
