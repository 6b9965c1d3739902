"""The worker's page, in Chromium."""

import shutil

import memshift
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from support.clients import chat, eventually, http, metric
from support.processes import run

MARKUP = "<img src=x onerror=\"document.title='run'\"></pre><script>document.title='run'</script>"


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "no-sandbox",
        "no-proxy-server",
        "disable-dev-shm-usage",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as own:
        yield own


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    return browser.execute_script(script, selector)


def show(browser, server, key=None):
    browser.get(f"http://{server.http}/dashboard/")
    if key:
        field = browser.find_element(By.ID, "key")
        eventually(field.is_displayed)
        field.send_keys(key + "\n")
    eventually(browser.find_element(By.ID, "main").is_displayed)


def test_a_tenant_sees_its_own_prompts_coloured_until_an_erasure(browser, tier, tmp_path, notes):
    file = tmp_path / "keys"
    own, other, service = (
        run("key", "add", "--keys", file, *flags).stdout.strip()
        for flags in (["--tenant", "a"], ["--tenant", "b"], ["--role", "service"])
    )
    flags = ["--keys", file, "--api-key", service]
    tier_flags = ["--keep-prompts", "--audit-rate", "1"]
    server = tier.start("serve", *flags, *tier_flags)
    worker = tier.worker(server, *flags)
    client = memshift.Client(server.grpc, worker=worker.http, api_key=own)
    for turn in range(3):
        new = f"- Ünï 東京 {turn} {MARKUP * 2}\n"
        messages = [
            {"role": "system", "content": "".join(["Notes:\n", *notes[turn:], *notes[:turn], new])},
            {"role": "user", "content": "Where does Ana live?"},
        ]
        reply = client.chat(messages, user="ana", max_tokens=2, memshift={"recompute": 0.2})
        eventually(lambda: metric(server, "corrector_encode_queue") == 0)
    eventually(lambda: metric(server, "corrector_audits_total") == 1)

    show(browser, worker, own)
    assert len(texts(browser, "#requests tr")) == 3
    assert messages[0]["content"] in texts(browser, "#prompt")[0]
    assert (browser.title, texts(browser, "#prompt :not(span)")) == ("memshift", [])
    report = reply["memshift"]
    assert f"{report['repaired_tokens']} reused" in texts(browser, "#legend span")
    assert f"{report['probe_tokens']} recomputed" in texts(browser, "#legend span")
    assert "Ünï 東京 2" in "".join(texts(browser, "#prompt .fresh[title^='New text']"))
    assert texts(browser, "#saved")[0].endswith(" s")
    assert texts(browser, "#audits")[0].endswith("%")
    colours = {
        browser.find_element(By.CSS_SELECTOR, f"#prompt .{name}").value_of_css_property(
            "background-color"
        )
        for name in ("reused", "recomputed", "fresh")
    }
    assert len(colours) == 3
    browser.find_elements(By.CSS_SELECTOR, "#requests button")[1].click()
    eventually(lambda: "in three places yet" in texts(browser, "#reasons")[0])
    assert [line for line in browser.get_log("browser") if line["source"] != "network"] == []

    def get(path, key):
        return http(worker, "GET", f"/dashboard/{path}", headers={"Authorization": f"Bearer {key}"})

    path = "prompts/" + get("activity", own).json()["recent"][0]["prompt_id"]
    assert [get(path, key).status_code for key in (own, other, "")] == [200, 404, 401]
    show(browser, worker, other)
    assert (texts(browser, "#requests tr"), texts(browser, "#audits")) == ([], ["\N{EN DASH}"])
    client.erase(user="ana")
    show(browser, worker, own)
    assert texts(browser, "#prompt") == ["this prompt is no longer kept"]


def test_no_text_is_kept_unless_asked_for(browser, serve, user):
    chat(serve, "Marzipan?", user=user, max_tokens=1)
    show(browser, serve)
    assert "--keep-prompts" in texts(browser, "#prompt")[0]
    data = http(serve, "GET", "/dashboard/activity").text
    assert "Marzipan" not in data
    assert user not in data


def test_deleting_a_note_takes_the_prompts_that_quote_it(tier, tiny, notes):
    server = tier.start("serve", "--random-weights", "--keep-prompts", model=tiny)
    client = memshift.Client(server.grpc)
    client.put(notes[0], user="ana", id="home", encode=False)
    for text in notes[:2]:
        chat(server, text + "Well?", max_tokens=1)
    recent = http(server, "GET", "/dashboard/activity").json()["recent"]
    paths = [f"/dashboard/prompts/{request['prompt_id']}" for request in recent]
    client.delete("home", user="ana")
    eventually(lambda: [http(server, "GET", path).status_code for path in paths] == [200, 404])
