import pytest
from PIL import Image

from labelmill.storage.dataset.records import LabelledSample
from labelmill.storage.samples import Sample
from labelmill.tasks.report.pictures import draw_card


@pytest.mark.parametrize(("likely", "legend"), [(0.1, "dog, cat"), (0.5, "dog"), (0.95, "The whole image: sofa")])
def test_a_pictures_legend_names_only_what_is_drawn(tmp_path, likely, legend):
    Image.new("RGB", (40, 30)).save(path := tmp_path / "a.jpg")
    regions = [{"name": "dog", "score": 0.9, "box": [1, 1, 9, 9]}, {"name": "cat", "score": 0.2, "box": [9, 9, 20, 20]}]
    labels = [{"name": "sofa", "score": 1.0, "source": "original"}, *(one | {"source": "region"} for one in regions)]
    record = {"width": 40, "height": 30, "captions": [], "labels": labels, "regions": regions}
    kept = LabelledSample(Sample("a.jpg", str(path), path.stat().st_size), None, record, [])
    assert draw_card(likely, (kept, None)).legend == legend
