from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from qtuning.models.tokens.pieces import LIMIT_PER_TOKEN
from qtuning.operations.recording.folder import Recording
from qtuning.operations.watch.tick import collect_once
from qtuning.serving.access import Access
from qtuning.serving.bodies import BODY_BYTES, Answers
from tests.browser import MARKUP, chromium, visit
from tests.serving.test_app import HeldModel
from tests.streams import drain, new_stream, workspace_of
from tests.tiny import tiny_entities, tiny_generation, tiny_tags, tiny_task


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def ask(page, task, text, pair=None):
    page.get_by_label("Task").select_option(task)
    page.locator("#text").fill(text)
    assert page.locator("#pair").is_visible() == (pair is not None)
    if pair is not None:
        page.locator("#pair").fill(pair)
    page.get_by_role("button", name="Predict").click()
    page.locator("#probabilities tr, #output:not(:empty), #problem:not(:empty)").first.wait_for()
    return [row.split("\t")[::2] for row in page.locator("#probabilities tr").all_inner_texts()]


def open_page(browser, server, **context):
    """With a clock that `sees` can wind on to the page's next poll."""
    page = browser.new_page(**context)
    page.clock.install()
    page.goto(str(server.http.base_url))
    return page


def sees(page, selector, words):
    """With no words, that the element is empty or hidden."""
    for _ in range(300):
        shown = page.locator(selector).inner_text() if page.locator(selector).is_visible() else ""
        if words in shown if words else not shown:
            return
        page.clock.fast_forward(3000 if _ % 10 == 9 else 1)
        page.wait_for_timeout(30)
    raise AssertionError(f"{selector} shows {shown!r}, and not {words!r}")


def ranked(answer):
    shares = sorted(answer["probabilities"].items(), key=lambda pair: -pair[1])
    return [[label, f"{share:.1%}"] for label, share in shares]


def test_a_person_picks_a_task_and_sees_its_probabilities(browser, serve, stream):
    server = serve()
    seen = visit(browser, url := str(server.http.base_url))
    shown = ask(seen.page, "b", "my cat and a dog")
    assert shown == ranked(stream.predict("b", ["my cat and a dog"])[0])
    assert MARKUP in dict(shown)
    assert ask(seen.page, "pairs", "red", "blue") == ranked(stream.predict("pairs", ["red"], ["blue"])[0])
    assert (seen.page.title(), seen.page.locator("img").count(), seen.errors) == ("qtuning", 0, [])
    assert all(request.startswith(url) for request in seen.requests)


@pytest.mark.parametrize("noticed_by", ["asking", "polling"])
def test_a_task_that_goes_is_named_and_no_other_answers_until_one_is_chosen(browser, serve, stream, noticed_by):
    server = serve()
    page = visit(browser, str(server.http.base_url)).page
    assert ask(page, "b", "my cat")
    stream.rollback(1)
    server.poll()
    if noticed_by == "asking":
        page.locator("#predict").dispatch_event("click")
    expect(page.locator("#gone")).to_contain_text(
        "The task b is gone. A rollback undid it at revision 5.", timeout=30_000
    )
    assert (page.locator("#task").input_value(), page.locator("#predict").is_disabled()) == ("", True)
    assert page.locator("#answer").inner_text().strip() == "" and "retry" not in page.inner_text("body")
    assert ask(page, "a", "my cat") and page.locator("#gone").inner_text() == ""


def test_a_blank_a_long_and_an_edited_text(browser, serve):
    server = serve()
    page = visit(browser, str(server.http.base_url)).page
    assert ask(page, "a", " \n") == [] and page.get_by_role("alert").inner_text() == "Type a text first."
    assert server.metric("requests_total", status="200") is None
    for words, cut in ((300, False), (128 * LIMIT_PER_TOKEN // len("red ") + 1, True)):
        assert ask(page, "a", "red " * words) and ("was cut" in page.locator("#cut").inner_text()) == cut
    page.locator("#text").press("x")
    assert page.locator("#answer").inner_text().strip() == ""


def test_a_slow_a_degraded_and_a_stopped_server_each_show(browser, serve, tmp_path):
    server, page = serve(), browser.new_page()
    page.clock.install()
    page.goto(str(server.http.base_url))
    (tmp_path / "writer/store").rename(tmp_path / "away")
    server.poll()
    expect(page.locator("#health")).to_contain_text("Degraded", timeout=30_000)
    page.route("**/v1/predict", lambda _: None)
    page.locator("#text").fill("red")
    page.locator("#predict").click()
    expect(page.locator("#busy")).to_contain_text("Waiting for the server")
    page.clock.fast_forward(21_000)
    expect(page.get_by_role("alert")).to_contain_text("Timed out")
    assert page.locator("#busy").inner_text() == "" and page.locator("#predict").is_enabled()
    server.uvicorn.should_exit = True
    expect(page.locator("#health")).to_contain_text("cannot be reached", timeout=30_000)


def test_the_api_s_page_fetches_nothing(browser, serve):
    seen = visit(browser, url := f"{serve().http.base_url}/docs")
    assert (seen.requests, seen.errors) == ([url], [])
    assert all(
        word in seen.page.inner_text("body")
        for word in ("POST /v1/predict", "items[].text_pair", "unsure", "429", "403")
    )
    assert Answers.model_validate_json(seen.page.locator(".reply").first.inner_text()).results[0].label


def test_it_asks_for_the_token_and_shows_a_written_answer(browser, serve, tmp_path):
    writer = new_stream(tmp_path / "generative", family="gpt2")
    writer.add("words", tiny_generation())
    drain(writer)
    page = visit(browser, str(serve(access=Access("secret"), store=writer.status().store).http.base_url)).page
    for wrong in ("guess", "\u201csecret\u201d"):
        page.get_by_label("Token").fill(wrong)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("That token was refused")
    page.get_by_label("Token").fill("secret")
    page.keyboard.press("Enter")
    assert ask(page, "words", "my cat") == []
    assert page.locator("#output").text_content() == writer.predict("words", ["my cat"])[0]["output"]
    assert not page.get_by_label("Token").is_visible()


def test_it_shows_several_labels_and_when_it_is_unsure(browser, serve, stream):
    stream.add("tags", tiny_tags(64), settings={"unsure.keep": 0.9})
    drain(stream)
    server = serve()
    page = visit(browser, str(server.http.base_url)).page
    flags = []
    for text in ("the cat red dog is blue a", "9#9#9#9#"):
        (answer,) = server.predict(("tags", text)).json()["results"]
        assert ask(page, "tags", text) == ranked(answer)
        assert sorted(page.locator(".chosen th").all_inner_texts()) == answer["labels"]
        assert page.locator("#verdict").inner_text() == (", ".join(answer["labels"]) or "No label applies.")
        bars = page.locator("progress").first.evaluate("bar => getComputedStyle(bar).accentColor")
        flags.append((answer["unsure"], page.locator("#unsure").inner_text().startswith("Unsure"), "128, 128" in bars))
    assert flags == [(False, False, False), (True, True, True)]
    threshold = server.http.get("/v1/tasks/tags").json()["threshold"]
    assert answer["labels"] == [label for label, share in answer["probabilities"].items() if share >= threshold]
    assert f"its own probability is {threshold:.1%} or more" in page.locator("#about").inner_text()


def corrections(folder, task):
    rows = Recording(folder).feedback[task].rows()
    return [{key: value for key, value in row.items() if key not in ("time", "revision")} for row in rows]


def send_correction(page):
    page.get_by_role("button", name="Send the correction").click()
    sees(page, "#sent", "Saved")


def test_a_person_corrects_answers_and_is_told_if_that_fails(browser, serve, stream, tmp_path):
    stream.add("tags", tiny_tags())
    drain(stream)
    server = serve(record=(folder := tmp_path / "recorded"))
    page = open_page(browser, server)
    ask(page, "b", "my red")
    page.get_by_text("Correct this answer").click()
    page.get_by_label("The right label").select_option(MARKUP)
    send_correction(page)
    ask(page, "tags", "my cat")
    for label in ("animal", "colour", "number"):
        page.get_by_role("checkbox", name=label).set_checked(label != "animal")
    send_correction(page)
    assert corrections(folder, "b") == [{"text": "my red", "label": MARKUP}] and page.title() == "qtuning"
    assert corrections(folder, "tags") == [{"text": "my cat", "labels": ["colour", "number"]}]
    port = server.stop()
    page.get_by_role("button", name="Send the correction").click()
    sees(page, "#sent", "Your correction was not saved")
    serve(port=port)
    page.reload()
    assert ask(page, "a", "my cat") and not page.locator("#fix").is_visible()


def test_entities_are_marked_and_corrected_by_code_points_and_then_learned(browser, serve, stream, tmp_path):
    stream.add("spans", tiny_entities(64), settings={"gate.max_drop": 1})
    drain(stream)
    server, text = serve(record=(folder := tmp_path / "recorded")), f"\U0001f600\U0001f600 my cat is red\n{MARKUP} it"
    page, found = open_page(browser, server), stream.predict("spans", [text])[0]["entities"]
    shown = ask(page, "spans", text)
    assert page.locator("#spans mark span").all_text_contents() == [one["text"] for one in found]
    assert len(shown) == len(found) > 1 and found[-1]["start"] > 2
    assert page.title() == "qtuning" and page.locator("img").count() == 0
    page.get_by_text("Correct this answer").click()
    while (buttons := page.get_by_role("button", name="Remove")).count() > 1:
        buttons.last.click()
    page.get_by_role("button", name="Mark the selection").click()
    sees(page, "#sent", "Select the entity's words")
    page.locator("#text").evaluate("field => field.setSelectionRange(field.value.length - 3, field.value.length)")
    page.locator("#fields select").select_option("number")
    page.get_by_role("button", name="Mark the selection").click()
    send_correction(page)
    first = {key: found[0][key] for key in ("start", "end", "label")}
    corrected = {"text": text, "entities": [first, {"start": len(text) - 2, "end": len(text), "label": "number"}]}
    assert corrections(folder, "spans") == [corrected]
    for change, words in (({"end": 999}, "999"), ({"label": "city"}, "no label 'city'")):
        item = {"task": "spans", "text": text, "entities": [first | change]}
        reply = server.http.post("/v1/feedback", json={"items": [item]})
        assert (reply.status_code, words in reply.text) == (422, True), reply.text
    collect_once(workspace_of(stream), str(folder), None, None, 0)
    drain(stream)
    assert corrected | {"split": "train"} in stream.rows("spans")
    assert stream.evaluate("spans", folder).tasks["spans"].drift.label_shares[first["label"]] == 1
    assert stream.diff(5, input=folder, output=tmp_path / "out.csv").disagreements["spans"].rows == 1


def test_each_change_to_the_chosen_task_is_told(browser, serve, stream):
    server = serve()
    page = open_page(browser, server)
    assert ask(page, "a", "my cat")
    for change, selector, words in [
        (lambda: stream.rollback(1, task="a"), "#news", "went back to an earlier version, learned at revision 1"),
        (lambda: stream.rollback(4), "#news", "has a newer version, learned at revision 4"),
        (lambda: stream.retire("a"), "#gone", "It was retired at revision 7"),
        (lambda: stream.rollback(6), "#news", "answers again, from the version learned at revision 4"),
        (lambda: stream.erase("a"), "#gone", "Its examples were erased at revision 9"),
    ]:
        change()
        server.poll()
        sees(page, selector, words)
        assert page.locator("#answer").inner_text().strip() == ""
        assert page.locator("#gone" if selector == "#news" else "#news").inner_text() == ""


def test_under_a_tag_it_shows_a_release_and_a_task_that_an_erasure_stopped(browser, serve, stream):
    stream.tag("production", 2)
    stream.tag("production", task="a")
    server = serve(at="production")
    page = open_page(browser, server)
    assert ask(page, "a", "my cat") and "released alone at revision 5" in page.locator("#about").inner_text()
    stream.erase("a")
    server.poll()
    sees(page, "#health", "an erasure has stopped a")
    sees(page, "#gone", "erased at revision 7")
    assert "not released under the tag production" in server.http.get("/v1/tasks/pairs").text


def test_it_follows_a_server_that_restarts_with_another_token_and_then_with_none(browser, serve):
    server = serve(access=Access("old"))
    page = open_page(browser, server)
    sees(page, "#wanted", "This server wants a token")
    page.keyboard.type("old\n")
    expect(page.locator("#text")).to_be_focused()
    assert ask(page, "a", "my cat")
    port = server.stop()
    page.locator("#predict").click()
    sees(page, "#problem", "cannot be reached")
    server = serve(access=Access("old"), port=port)
    sees(page, "#problem", "")
    server = serve(access=Access("new"), port=server.stop())
    sees(page, "#wanted", "no longer accepts your token")
    assert page.get_by_label("Token").input_value() == "" and page.locator("#predict").is_disabled()
    server.stop()
    sees(page, "#health", "cannot be reached")
    serve(port=port)
    sees(page, "#entrance", "")
    sees(page, "#health", "")
    assert page.locator("#text").input_value() == "my cat" and ask(page, "a", "my cat")


def test_the_task_outlasts_a_visit_to_the_api_s_page_and_the_focus_outlasts_enter(browser, serve):
    page = visit(browser, str(serve().http.base_url)).page
    shown = ask(page, "a", "my cat")
    page.get_by_role("link", name="HTTP API").click()
    page.go_back()
    expect(page.locator("#task")).to_have_value("a")
    page.locator("#text").fill("my cat")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#probabilities tr")).to_have_count(len(shown))
    expect(page.locator("#predict")).to_be_focused()


def test_a_long_text_a_full_line_and_a_lost_prompt_are_told_in_plain_words(
    browser, serve, stream, monkeypatch, tmp_path
):
    server = serve(max_waiting=1, max_prompts=1)
    page = open_page(browser, server)
    page.get_by_label("Task").select_option("b")
    page.locator("#text").evaluate(f"field => field.value = 'long '.repeat({BODY_BYTES // 5 + 1})")
    page.locator("#predict").dispatch_event("click")
    sees(page, "#problem", "This text is too long to send")
    model = HeldModel(monkeypatch)
    with ThreadPoolExecutor(1) as pool:
        waiting = model.line_up(pool, server, [[("b", "one")]])
        ask(page, "b", "red")
        model.release(waiting)
    assert "busy with other requests" in page.get_by_role("alert").inner_text()
    snapshot = workspace_of(stream).head().task("a").snapshot
    for path in (tmp_path / "writer/store" / snapshot.key, tmp_path / "server/.qtuning/cache" / snapshot.sha256):
        path.unlink()
    assert ask(page, "a", "red") == [] and "cannot answer this now" in page.get_by_role("alert").inner_text()
    assert [server.metric("requests_total", status=status) for status in ("413", "429", "503")] == [1, 1, 1]


def test_on_a_phone_long_names_do_not_widen_the_page_and_no_word_is_broken(browser, serve, stream):
    name, label = "w" * 60, "international_wire_transfer_misunderstandings_and_reimbursements"
    stream.add(name, [row | {"label": row["label"].replace("animal", label)} for row in tiny_task(24).to_pylist()])
    drain(stream)
    server = serve()
    page = open_page(browser, server, viewport={"width": 340, "height": 700})
    ask(page, name, "my cat")
    lines_of_words = """cell => [...cell.childNodes].filter(node => node.data).map(node => {
        const word = new Range(); word.selectNode(node); return word.getClientRects().length })"""
    assert page.locator("th", has_text="wire").evaluate(lines_of_words) == [1] * 6
    stream.retire(name)
    server.poll()
    sees(page, "#gone", name)
    for path in ("", "docs"):
        page.goto(f"{server.http.base_url}/{path}")
        sees(page, "body", name if not path else "HTTP API")
        assert page.evaluate("document.documentElement.scrollWidth") == 340
