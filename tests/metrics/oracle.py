import contextlib
import io

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

NAMES = ("AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl")


def pycocotools_scores(labels, results, category_ids=None, kind="bbox"):
    """The twelve scores by name; None where pycocotools gives -1."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {"info": {}, **labels}
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(results), kind)
        scorer.params.catIds = category_ids or scorer.params.catIds
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {name: None if value < 0 else float(value) for name, value in zip(NAMES, scorer.stats, strict=True)}
