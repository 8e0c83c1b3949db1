import pytest
from playwright.sync_api import expect

from qtuning.serving.access import Access
from tests.browser import MARKUP, chromium, visit
from tests.streams import drain, new_stream
from tests.tiny import tiny_generation, tiny_tags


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
    expect(page.locator("#gone")).to_contain_text("The task b is gone", timeout=30_000)
    assert (page.locator("#task").input_value(), page.locator("#predict").is_disabled()) == ("", True)
    assert page.locator("#answer").inner_text().strip() == "" and "retry" not in page.inner_text("body")
    assert ask(page, "a", "my cat") and page.locator("#gone").inner_text() == ""


def test_a_blank_a_long_and_an_edited_text(browser, serve):
    server = serve()
    page = visit(browser, str(server.http.base_url)).page
    assert ask(page, "a", " \n") == [] and page.get_by_role("alert").inner_text() == "Type a text first."
    assert server.metric("requests_total", status="200") is None
    for words, cut in ((125, False), (300, True)):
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
        word in seen.page.inner_text("body") for word in ("POST /v1/predict", "items[].text_pair", "unsure", "429")
    )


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
        flags.append((answer["unsure"], page.locator("#unsure").inner_text().startswith("Unsure")))
    assert flags == [(False, False), (True, True)]
