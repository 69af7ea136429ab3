"""`onnxscope MODEL`, as a real process. Every request goes to the server that the test started."""

import http.client
import json
import signal
import socket
from urllib.parse import urlsplit

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect

import onnxscope
from onnxscope.cli import main
from tests.inspector.browsers import Screen
from tests.inspector.servers import serving
from tests.support.models import export_inputs, export_path

BERT = export_path("bert_swapped_inputs")
INPUTS = BERT.with_suffix(".inputs.npz")
GATHER = "/embeddings/token_type_embeddings/Gather"
LOOKED_UP = "/embeddings/word_embeddings/Gather_output_0"


@pytest.fixture(scope="module")
def server():
    with serving("view", "--live", BERT, "--json") as started:
        yield started


def send(url, method="GET", path=None, body=None, **headers):
    address = urlsplit(url)
    connection = http.client.HTTPConnection("127.0.0.1", address.port, timeout=60)
    connection.request(method, path or address.path, body, headers)
    with connection.getresponse() as response:
        return response.status, response.read()


def test_it_listens_on_the_loopback_address_alone(server):
    process, url = server
    sockets = psutil.Process(process.pid).net_connections()

    listening = [tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", urlsplit(url).port)]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_it_answers_only_its_own_page_at_its_own_address(server, method):
    url = server[1]
    home, own = urlsplit(url).path, urlsplit(url).netloc

    def status(path=None, **headers):
        return send(url, method, path, "{}" if method == "POST" else None, **headers)[0]

    assert status() == status(home[:-1]) == status(Origin=f"http://{own}") == 200
    assert status(Host="localhost:9", Origin="http://localhost:9") == 200  # A forwarded port.
    for path in ("/", home[:-2], f"{home}{BERT.name}", f"{home}../{BERT.name}", str(BERT), "/%ff"):
        assert status(path) == 403, path
    for host in ("other.example", "127.0.0.1.other.example", ""):
        assert status(Host=host) == 403, host
    for origin in ("http://other.example", "http://127.0.0.1:9", "null"):
        assert status(Origin=origin) == 403, origin


def test_a_bad_request_is_named_and_spoils_nothing(server):
    url = server[1]

    def error(**message):
        body = send(url, "POST", body=json.dumps({"revision": 0, **message}))[1]
        return json.loads(body)["error"]

    assert send(url, "POST", body="[1")[0] == send(url, "POST", body="[]")[0] == 400
    assert send(url, "POST", **{"Content-Length": str(10**9)})[0] == 413
    assert "no request values.record" in error(feature="values", method="record", args={})
    assert "args" in error(feature="values", method="summary")
    assert send(url)[0] == 200


def test_a_folders_bare_name_is_a_model_and_no_command(capsys, tmp_path, monkeypatch):
    (tmp_path / "exported").mkdir()
    (tmp_path / "exported/model.onnx").write_bytes(BERT.read_bytes())
    monkeypatch.chdir(tmp_path)
    assert main(["exported", "--port", "70000"]) == 2
    assert "port 70000" in capsys.readouterr().err


def test_what_cannot_be_served_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "Cannot listen on port": [BERT, "--port", taken.getsockname()[1]],
            "port 70000": ["--port", 70000, BERT],
            "writes none": [BERT, "--no-weights"],
            "Add --live": ["view", BERT, "--port", 1],
            "missing.onnx": ["missing.onnx"],
            "invalid choice": ["debgu", BERT],
        }
        for message, words in cases.items():
            assert main(list(map(str, words))) == 2
            assert message in capsys.readouterr().err


@pytest.mark.browser
def test_values_tracing_binding_stepping_and_saving_until_ctrl_c(server, new_page, problems):
    with serving(BERT, INPUTS) as (process, url):
        assert urlsplit(url).path != urlsplit(server[1]).path
        page = new_page()
        page.goto(url)
        screen = Screen(page)
        expect(screen.item(GATHER)).to_have_attribute("data-tone", "error")

        screen.search(LOOKED_UP)
        page.keyboard.press("v")
        screen(".drawer").get_by_text("Table", exact=True).click()
        screen(".value-table td").first.click()
        expect(screen(".trace-source")).to_contain_text("embeddings.word_embeddings.weight")

        screen(".dim-size").first.fill("7")
        screen(".dim-size").first.press("Enter")
        screen.wait_for("app.model.tensor('input_ids').inferred?.shape.includes(7)")

        screen.search(GATHER)
        screen.button("Step from here").click()
        expect(screen(".debug-status")).to_contain_text(f"Before{GATHER}")
        screen.button("Step").click()
        expect(screen(".debug-status")).to_contain_text("failed")
        screen.button("Stop").click()
        expect(screen(".debug-bar")).to_have_count(0)

        screen.button("Export").click()
        with page.expect_download() as download:
            screen.button("Snapshot").click()
        saved = onnxscope.load_snapshot(download.value.path())
        expected = onnxscope.run(BERT, export_inputs("bert_swapped_inputs"))
        np.testing.assert_array_equal(saved.run[LOOKED_UP], expected[LOOKED_UP])
        assert saved.report.findings[0].node_id == GATHER

        screen.search("input_ids")
        page.reload()
        screen = Screen(page)
        assert page.url == f"{url}#select=input_ids"
        expect(screen(".details-head .full-name")).to_have_text("input_ids")
        assert problems == []

        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1  # As in `view`, since an error was found.
        assert process.stderr.read() == ""
        screen.search(GATHER)
        expect(screen(".details-panel")).to_contain_text("no longer running")
        page.goto("about:blank")
        problems.clear()


@pytest.mark.browser
def test_an_offline_page_keeps_its_selection_in_its_address(open_page):
    screen = open_page(BERT)
    page = screen.page

    screen.search(GATHER)
    page.reload()
    screen = Screen(page)
    assert page.url.endswith(f"#select={GATHER}")
    assert screen.is_in_view(GATHER)

    page.evaluate("location.hash = 'select=nothing'")
    expect(screen(".notice")).to_have_text("This model has no node, tensor or module nothing.")
