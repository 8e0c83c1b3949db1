import re
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from string import ascii_lowercase

import pytest

from qtuning.operations.breakdown import breakdown
from qtuning.records import Influence
from qtuning.report import facts as facts_module
from qtuning.report import wording
from qtuning.report.events import Event
from qtuning.report.facts import gather
from qtuning.report.page import render
from qtuning.results import LoggedScore
from qtuning.tasks.kinds import KINDS
from tests.browser import MARKUP, chromium, visit
from tests.streams import cli, drain, new_stream, rows, teach, workspace_of
from tests.tiny import tiny_entities, tiny_tags, tiny_task, tiny_text


@pytest.fixture(scope="module")
def stream(tmp_path_factory):
    """1-4 learn a, b, c, d; 5 tag; 6 rollback to 3; 7 hold e; 8 forget b."""
    stream = new_stream(tmp_path_factory.mktemp("report") / "history", evaluation__budget=9, queue__use="attend")
    marked = {
        split: [row | {"label": row["label"].replace("animal", MARKUP)} for row in table.to_pylist()]
        for split, table in rows().items()
    }
    stream.add("a", marked)
    teach(stream, "b", "c", "d")
    stream.tag("release")
    stream.rollback(3, reason=MARKUP)
    stream.add("e", {"train": rows()["train"], "test": marked["test"]}, settings={"gate.min_score": 1})
    drain(stream)
    stream.forget("b")
    return stream


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def opened(browser, stream, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    stream.report(path)
    seen = visit(browser, path.as_uri())
    seen.page.locator(".task").evaluate_all("all => all.forEach(task => task.open = true)")
    return seen


def titles(page, selector):
    return page.locator(f"{selector} > title").all_text_contents()


def test_it_fetches_nothing_and_users_text_stays_text(opened):
    page = opened.page
    assert (opened.requests, opened.errors) == ([page.url], [])
    assert page.locator("script, img").count() == 0
    assert MARKUP in page.locator("#task-a .confusion .label").all_inner_texts()
    assert MARKUP in page.locator("#timeline").inner_text()


def test_the_timeline_marks_each_kind_and_points_a_rollback_at_its_target(opened, stream):
    page, marks = opened.page, opened.page.locator("#timeline circle").all()
    assert [mark.get_attribute("class").removeprefix("mark ") for mark in marks] == [
        *("init", "learn", "learn undone", "learn undone", "learn undone"),
        *("tag", "rollback", "hold", "forget"),
    ]
    ends = page.locator(".arc").evaluate("arc => [0, arc.getTotalLength()].map(at => arc.getPointAtLength(at).x)")
    assert ends == pytest.approx([float(marks[number].get_attribute("cx")) for number in (6, 3)], abs=0.1)
    assert "release" in page.locator("#timeline text.tag").text_content()
    assert stream.status().held_reasons["e"].replace("`", "") in page.locator("#timeline").inner_text()
    assert page.locator("#attention li b").all_inner_texts()[-2:] == ["d", "e"]


def test_the_heat_map_is_the_log_s_score_matrix(opened, stream):
    trained = {(1, "a"), (2, "b"), (3, "c"), (4, "d"), (8, "c")}
    expected = [
        f"{task} at revision {entry.revision}: {logged.score:.3f}, "
        + ("trained" if (entry.revision, task) in trained else "carried" if logged.carried else "run")
        for entry in stream.log(scores=True)
        for task, logged in entry.scores.items()
    ]
    assert sorted(titles(opened.page, "#scores .row g")) == sorted(expected)
    assert {line.rpartition(" ")[2] for line in expected if "revision 4" in line} == {"trained", "carried", "run"}
    assert [text[0] for text in opened.page.locator("#scores .gone").all_text_contents()] == ["b", "d"]


def test_the_queue_shows_its_rows_and_what_each_de_q_kept(opened, stream):
    sizes = [f"Revision {number}: {stream.show(number).queue.rows} prompt tokens" for number in range(9)]
    assert titles(opened.page, "#queue rect.rows") == sizes
    kept = [f"{stream.show(number).steps[0].eviction.variance_kept:.1%}" for number in (3, 4)]
    assert [title.rpartition(" ")[2] for title in titles(opened.page, "#queue circle")] == kept


def test_a_task_shows_the_confusion_and_lineage_of_the_step_that_answers(opened, stream):
    page, (step,) = opened.page, stream.show(task="c").steps
    assert page.locator("#task-c .confusion .answer").all_inner_texts() == list(step.scores.labels)
    counts = page.locator("#task-c .confusion tr:has(.label) td").all_inner_texts()
    assert counts == [str(count or "·") for row in step.scores.confusion for count in row]
    lineage = page.locator("#task-c .lineage").inner_text()
    assert all(part in lineage for part in (step.step, "on top of a", step.data["train"][:16], step.snapshot[:16]))


def test_at_70_tasks_no_names_overlap_and_nothing_leaves_the_page(browser, stream, tmp_path):
    small = gather(workspace_of(stream))
    names = [f"task_{number}_{'long_' * (number % 11)}name" for number in range(70)]
    task, column = small.tasks[-1], small.columns[3]
    columns = [
        replace(
            column,
            entry=column.entry.model_copy(update={"revision": number}),
            scores={name: LoggedScore(score=number / 70, carried=True) for name in names[:number]},
        )
        for number in range(71)
    ]
    labels = tuple(f"label {number}" for number in range(40))
    many = {
        "labels": labels,
        "confusion_cells": (),
        "confusion": tuple(tuple(range(row, row + 40)) for row in range(40)),
    }
    leaning = {"influences": tuple(Influence(source=name, weight=1.1) for name in names[:10])}
    scores = task.step.scores.model_copy(update=many)
    changes = {
        "scores": scores,
        **dict(breakdown(scores)),
        "training": task.step.training.model_copy(update=leaning),
    }
    tasks = [replace(task, step=task.step.model_copy(update={"task": name, **changes})) for name in names]
    status = small.status.model_copy(update={"tasks": names})
    large = replace(small, status=status, events=[Event(c.entry) for c in columns], columns=columns, tasks=tasks)
    (path := tmp_path / "report.html").write_text(render(large), encoding="utf-8")
    page = visit(browser, path.as_uri()).page

    boxes = page.locator("#scores .task-name").evaluate_all(
        "all => all.map(name => name.getBBox()).map(box => [box.x, box.y, box.height])"
    )
    assert len(boxes) == 70
    assert all(x >= -200 and height >= 10 for x, _, height in boxes)
    assert all(y + height <= below + 1 for (_, y, height), (_, below, _) in pairwise(boxes))
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    body = page.locator(f"#task-{names[69]}")
    assert not body.is_visible()
    page.locator("#sources a").last.click()
    assert body.locator(".mistakes tr").nth(1).inner_text().split("\t") == ["77", "label 38", "label 39"]


def test_a_fall_is_named_at_the_top_and_a_rollback_says_what_it_undid(browser, tmp_path):
    stream, good = new_stream(tmp_path / "stream"), {"train": tiny_task(60), "test": tiny_task(30, 1)}
    for name, tables in (
        ("calm", good),
        ("falls", good),
        ("falls", good | {"test": good["test"].set_column(1, "label", [["animal"] * 30])}),
    ):
        stream.add(name, tables, replace=True)
    before, after = (outcome.scores["falls"].score for outcome in drain(stream)[1:])
    for _ in range(6):
        stream.rollback(2)
        stream.rollback(3)
    stream.report(tmp_path / "report.html")
    page = visit(browser, (tmp_path / "report.html").as_uri()).page
    top = page.locator("#attention li").first.inner_text()
    assert f"falls: It fell from {before:.3f} at revision 2 to {after:.3f}" in top
    when = f"came at revision 3, on {stream.log()[3].time:%Y-%m-%d %H:%M} UTC, with arrival 3 from "
    assert when in top
    assert page.locator(".task summary .title b").all_inner_texts() == ["falls", "calm"]
    assert page.locator(".task .trend").first.inner_text().endswith(f"({after - before:+.3f})")
    effects = page.locator("#notable .effects").all_inner_texts()
    undid = f"Undid falls (arrival 3, {after:.3f}). Brought back falls (arrival 2, {before:.3f})."
    assert effects == [undid, f"Brought back falls (arrival 3, {after:.3f})."] * 6


def test_a_task_reads_only_the_prompts_that_it_opened(stream):
    task = gather(workspace_of(stream)).tasks[-1]
    assert [one.source for one in task.step.training.influences] == ["a", "c"] and task.reads == []
    gates = {"shut": (9, -5.0), "open": (0.5, -1.0), "own": (1, 0.0)}
    influences = tuple(Influence(source=name, weight=weight, gate=gate) for name, (weight, gate) in gates.items())
    step = task.step.model_copy(update={"training": task.step.training.model_copy(update={"influences": influences})})
    assert [one.source for one in replace(task, step=step).reads] == ["open"]


OUTSIDE = """selector => [...document.querySelectorAll(selector)]
    .filter(one => one.checkVisibility() && one.getBoundingClientRect().right > innerWidth + 1)
    .map(one => one.outerHTML)"""


def test_all_of_it_is_on_portrait_paper(browser, opened, stream):
    page = visit(browser, opened.page.url, viewport={"width": 700, "height": 990}, color_scheme="dark").page
    assert not page.locator("#task-c .lineage").is_visible()
    page.emulate_media(media="print")
    assert page.evaluate(OUTSIDE, "td, dd, svg, summary") == []
    assert page.locator("#overview .title b").all_inner_texts() == ["a", "c"]
    assert page.locator("#overview").bounding_box()["y"] + 100 < page.locator("#timeline").bounding_box()["y"] < 990
    assert page.locator("#settings li").count() == len(stream.show().settings)
    assert page.locator("#task-c .own").inner_text() == "those of the stream"
    sizes = "all => all.map(one => parseFloat(getComputedStyle(one).fontSize))"
    assert min(page.locator("code, td, dd, li, p").evaluate_all(sizes)) >= 11
    assert page.locator("dd code, #log td, #settings li").evaluate_all("all => all.every(one => one.checkVisibility())")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"


def test_it_fits_a_phone_and_has_a_dark_theme(browser, opened):
    page = visit(browser, opened.page.url, viewport={"width": 360, "height": 700}, color_scheme="dark").page
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")
    assert page.evaluate(OUTSIDE, ".lines td, dd, summary > *, li, p") == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    colours = page.evaluate("['color', 'backgroundColor'].map(name => getComputedStyle(document.body)[name])")
    ink, paper = (int(colour[4:].split(",")[0]) for colour in colours)
    assert ink > 200 > 40 > paper


def test_on_a_phone_each_chart_opens_at_the_latest_revision_with_its_names_in_view(browser, opened):
    page = visit(browser, opened.page.url, viewport={"width": 360, "height": 700}).page
    for section in ("#timeline", "#scores", "#queue"):
        ticks, frame = page.locator(f"{section} text.tick"), page.locator(f"{section} .scroll").bounding_box()
        first, last = (ticks.get_by_text(number, exact=True).first.bounding_box()["x"] for number in "08")
        assert first < frame["x"] < last < frame["x"] + frame["width"] <= 360
    assert all(0 < name.bounding_box()["x"] < 130 for name in page.locator("#scores .task-name").all())


def test_its_size_is_bounded_with_1000_tasks_and_with_2000_labels(stream):
    small, names = gather(workspace_of(stream)), [f"task{number}" for number in range(1000)]
    scores, task = dict.fromkeys(names, LoggedScore(score=0.9, carried=True)), small.tasks[-1]
    columns = [
        replace(c := small.columns[3], entry=c.entry.model_copy(update={"revision": n}), scores=scores)
        for n in range(150)
    ]
    tasks = [replace(task, step=task.step.model_copy(update={"task": name})) for name in names]
    assert len(render(replace(small, columns=columns, tasks=tasks))) < 8_000_000
    cells = tuple((n, (n + 1) % 2000, 3) for n in range(2000))
    many = task.step.scores.model_copy(update={"labels": tuple(map(str, range(2000))), "confusion_cells": cells})
    step = task.step.model_copy(update={"scores": many, **dict(breakdown(many))})
    page = render(replace(small, tasks=[replace(task, step=step)]))
    assert len(page) < 70_000 and "The 1,800 labels that are found most often are left out here." in page


def test_a_long_history_charts_its_end_and_lists_all_of_it(stream, monkeypatch):
    monkeypatch.setattr(facts_module, "CHARTED", 4)
    facts = gather(workspace_of(stream))
    assert [column.entry.revision for column in facts.columns] == [5, 6, 7, 8]
    page = render(facts)
    assert "The charts start at revision 5." in page
    assert "Every revision (9)" in page
    monkeypatch.setattr(facts_module, "CHARTED", 1)
    facts = gather(workspace_of(stream))
    assert facts.events[7].held_because == stream.status().held_reasons["e"] and facts.events[4].undone


def test_a_task_with_several_labels_shows_each_and_warns_of_one_that_is_lost(browser, tmp_path):
    stream, test = new_stream(tmp_path / "several"), [*tiny_tags(12, 1), {"text": "cat", "labels": [MARKUP]}]
    untested = {"text": "it is", "labels": [f"rare {letter}" for letter in ascii_lowercase]}
    stream.add("a", {"train": [*tiny_tags(), untested], "test": test})
    drain(stream)
    stream.report(tmp_path / "report.html")
    page = visit(browser, (tmp_path / "report.html").as_uri()).page
    page.locator("#attention a").click()
    assert page.locator("#task-a .labels tr").nth(1).inner_text().split("\t") == [MARKUP, "1", "-", "0.00"]
    assert "Never predicted" in page.locator("#attention").inner_text() and not page.locator("img").count()
    page.get_by_text("The other 6 labels").click()
    assert set(page.locator("#task-a .labels td:first-child").all_inner_texts()) == set(stream.show().steps[0].by_label)
    assert "several labels a row" in page.locator(".task summary").first.inner_text()
    page.locator("#log summary").click()
    text = page.locator("body").inner_text()
    assert set(re.findall(r"m[ai]cro.f1", text, re.IGNORECASE)) == {"micro-F1", "macro-F1"}
    assert {"micro-F1", "macro-F1", "exact match"} <= set(page.locator("#terms dt").all_inner_texts())


@pytest.fixture(scope="module")
def audited(browser, tmp_path_factory):
    """1 learn a; 2 append; 3 erase; 4 append; 5 tag; 6 hold; 7 retry; 8 forced; 9 config; 10 rollback; 11 discard;
    12 hold. Then one arrival waits.
    """
    folder = tmp_path_factory.mktemp("audited")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QTUNING_ACTOR", "maria")
        stream, train, strict = new_stream(folder / "stream", queue__size=5), tiny_task(30), {"gate.min_recall": 1}
        test = [*tiny_task(9, 1).to_pylist(), train.to_pylist()[0], {"text": "cat cat dog", "label": "colour"}]

        def append(text, **options):
            stream.add("a", [{"text": text, "label": "animal"}], append=True, **options)
            drain(stream)

        stream.add("a", {"train": train, "test": test})
        append("zoe has a cat")
        stream.erase(containing="zoe")
        append("a fish")
        stream.tag("production", task="a")
        append("a bird", settings=strict)
        stream.retry("a", force=True, reason=MARKUP)
        drain(stream)
        stream.config({"queue.size": 7})
        stream.rollback(8)
        stream.add("spam", rows())
        stream.discard("spam")
        patch.setenv("QTUNING_ACTOR", "jon")
        append("a horse", settings=strict)
        stream.add("later", rows())
    stream.report(folder / "report.html")
    page = visit(browser, (folder / "report.html").as_uri()).page
    page.locator(".task summary").first.click()
    return page


def notable(page):
    rows = (row.split("\t") for row in page.locator("#notable tr:has(td)").all_inner_texts())
    return {int(row[0]): " ".join(row[2:]) for row in rows}


def test_an_erasure_is_on_the_first_screen_and_its_revision_is_not_called_undone(audited):
    assert re.search(r"erased at revision 3, on .* by maria \(rows: 1;", audited.locator("#erasures").inner_text())
    assert "rows erased at revision 3" in notable(audited)[2] and "undone" not in notable(audited)[2]
    assert [title.partition(",")[0] for title in titles(audited, "#timeline circle.erased")] == ["2"]


def test_held_and_waiting_arrivals_have_their_task_and_who_added_them(audited):
    attention = audited.locator("#attention")
    assert re.search(r"Arrival 6, added by jon on .* is held", attention.inner_text())
    assert "qtuning discard a" in attention.locator("code").all_inner_texts()
    assert audited.locator("#waiting li").inner_text().startswith("later: arrival 7, added by jon")


def test_the_history_has_a_discard_a_forced_version_and_the_settings_that_a_rollback_undid(audited):
    events = notable(audited)
    assert events[11] == "maria discard spam discarded arrival 5"
    assert "Put queue.size back from 7 to 5." in events[10]
    assert "forced by maria" in events[8] and MARKUP in events[8] and not audited.locator("img").count()
    assert f"maria forced this version over the quality gate ({MARKUP})" in audited.locator("#attention").inner_text()


def test_a_task_shows_its_release_its_rows_left_out_and_its_lineage_by_version(audited):
    assert audited.locator(".task summary .badge").all_inner_texts() == ["forced", "production: revision 4"]
    assert audited.locator(".tagged").inner_text() == "production answers from arrival 3, learned at revision 4"
    assert audited.locator(".task .tested").inner_text().split("\n") == ["10", "1 left out"]
    assert audited.locator(".ancestors").inner_text() == "a (arrival 3), which started from a (arrival 2)"
    assert audited.locator(".own").inner_text() == "those of the stream, except gate.min_recall=1.0"


def test_a_task_that_an_erasure_stopped_needs_attention(tmp_path):
    stream = new_stream(tmp_path)
    teach(stream, "a")
    stream.erase(containing=["animal", "colour"])
    assert "`qtuning retire a`" in gather(workspace_of(stream)).silent["a"][0]
    stream.retire("a")
    assert gather(workspace_of(stream)).silent == {}


def test_a_task_with_entities_says_so_and_names_the_heads_that_it_drew_on(browser, tmp_path):
    stream = new_stream(tmp_path / "stream")
    for seed, name in enumerate("ab"):
        stream.add(name, {"train": tiny_entities(24, seed), "test": tiny_entities(12, 9)})
    drain(stream)
    stream.report(tmp_path / "report.html")
    page = visit(browser, (tmp_path / "report.html").as_uri()).page
    page.locator("#sources a").last.click()
    assert page.locator(".task summary .badge").all_inner_texts() == ["entities"] * 2
    assert set(page.locator("#task-b .labels td:first-child").all_inner_texts()) == {"animal", "colour", "number"}
    assert page.locator("#task-b .drew").inner_text() == "the heads of a" and "heads of a" in page.inner_text(
        "#sources"
    )


def test_a_task_with_no_score_says_so_and_stays_out_of_the_average(browser, tmp_path):
    stream = new_stream(tmp_path / "stream")
    (scored,) = teach(stream, "scored")
    stream.add("named", labels=["animal", "colour"], unlabelled=tiny_text())
    drain(stream)
    stream.report(tmp_path / "report.html")
    page = visit(browser, (tmp_path / "report.html").as_uri()).page
    assert f"score of {scored.scores['scored'].score:.3f} over the 1 that has one" in page.inner_text("header")
    assert page.locator(".task:has(#task-named) .score").inner_text() == "no score yet"
    assert titles(page, "#scores [data-task=named] g") == ["named at revision 2: no score, trained"]


def test_every_kind_of_task_is_explained():
    assert set(KINDS) <= set(wording.KINDS)


def test_a_stream_with_no_task_has_a_report(tmp_path, monkeypatch):
    new_stream(tmp_path / "new")
    monkeypatch.chdir(tmp_path)
    assert cli("-C", "new", "report", "--json").json == {"path": "report.html", "revision": 0}
    assert "No task answers" in (tmp_path / "report.html").read_text("utf-8")
    refused = cli("-C", "new", "report", "-o", "new")
    assert (refused.code, "is a folder" in refused.err) == (2, True)


def test_it_needs_no_torch(stream, tmp_path):
    script = "import sys, qtuning; qtuning.Stream(sys.argv[1]).report(sys.argv[2]); print(*sys.modules)"
    arguments = [sys.executable, "-c", script, workspace_of(stream).root, tmp_path / "made" / "report.html"]
    modules = subprocess.run(arguments, check=True, capture_output=True, text=True).stdout.split()
    assert "jinja2" in modules
    assert not {"torch", "prefect", "dvc", "fastapi"} & set(modules)
