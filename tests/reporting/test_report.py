import re

import numpy as np
import pytest

from mdajax.data.dataset import Examples
from mdajax.evaluation.audit import Doubt
from mdajax.evaluation.scores import Answers, scores
from mdajax.reporting.report import Report, Training, render

RESULT = {
    "split": "test",
    "head": 0,
    "head_chosen_by": "config",
    "head_names": ["one", "two"],
    "balanced_accuracies": [0.5, 0.25, 0.5],
}


def page(class_names, labels, answers, steps=3):
    rows = [{"step": s, "head_losses": [1 / s, 2], "beta": [0, 1]} for s in range(1, steps)]
    examples = Examples(np.zeros((len(labels), 8, 8, 3), np.uint8), np.array(labels))
    given = Answers(examples, np.array(answers), np.linspace(0.5, 1, len(labels)))
    report = Report(
        title=class_names[0],
        headline=class_names[:2],
        facts={"Data": class_names[0]},
        notices=class_names[:1],
        result=RESULT | scores(given, class_names),
        training=Training([*rows, {"step": steps, "head_accuracies": [0.5, 0.25]}], "test", b""),
        doubts=[Doubt(examples, 0, 1, class_names[0])],
        class_names=class_names,
        data_folder="",
        answers=given,
    )
    return render(report).decode()


def test_the_tables_and_mistakes_are_right():
    html = page(["ant", "bee", "cat"], labels=[0, 0, 0, 1, 1], answers=[0, 2, 2, 1, 0])
    matrix = re.search(r'id="confusion">(.*?)</table>', html, re.DOTALL)[1]
    assert re.findall(r">(\d*)</td>", matrix) == ["1", "", "2", "1", "1", "", "", "", ""]
    assert re.findall(r">(\d of \d)<", html) == ["1 of 3", "1 of 2"]
    assert re.findall(r"<small>Image (\d)", html) == ["0", "4", "2", "1"]
    assert "Add pictures of ant" in html


@pytest.mark.parametrize("count", [2, 1000])
def test_names_stay_text_and_the_page_stands_alone_and_small(count):
    names = [f'"><script>alert({i})</script>\udce9' for i in range(count)]
    labels = np.arange(20 * count) % count
    html = page(names, labels, np.random.RandomState(0).permutation(labels), steps=20_000)
    assert "<script" not in html
    assert "&lt;script&gt;alert(1)" in html
    assert {link[:5] for link in re.findall(r'(?:src|href)="(.*?)"', html)} == {"data:"}
    assert len(html) < 10**6
