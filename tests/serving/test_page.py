import pytest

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

    stream.rollback(1)
    server.poll()
    assert ask(seen.page, "b", "my cat") == []
    assert "no task 'b' at revision 5" in seen.page.get_by_role("alert").inner_text()
    assert seen.page.locator("option").all_text_contents() == ["a"]


def test_it_asks_for_the_token_and_shows_a_written_answer(browser, serve, tmp_path):
    writer = new_stream(tmp_path / "generative", family="gpt2")
    writer.add("words", tiny_generation())
    drain(writer)
    page = visit(browser, str(serve(access=Access("secret"), store=writer.status().store).http.base_url)).page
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
