"""The map of a real run: where things are, and how it answers to the mouse, the keys and fingers."""

import base64
import io
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pyarrow as pa
import pytest
import shapely
from PIL import Image
from playwright.sync_api import expect

from spark_cmdi.report.page import render

KM_PER_DEGREE = 111.195


def test_a_click_on_a_numbered_zone_chooses_it_everywhere(show, world):
    page = show(world)
    before, row = page.metres_across(), world.table("clusters").set_index("cluster").loc[7]
    page.mouse.move(*page.label(7))
    expect(page.locator("#tooltip")).to_contain_text("Cluster 7")
    assert tuple(map(float, page.text("#position").split(","))) == pytest.approx((row.lat, row.lon), abs=2)
    page.mouse.click(*page.label(7))
    assert page.text("#card h2") == "Cluster 7" and page.url.endswith("#cluster=7")
    assert page.text("#list [aria-selected=true] th") == "7"
    assert page.metres_across() == pytest.approx(before)
    page.keyboard.press("Escape")
    assert page.is_hidden("#card")


def _border(page):
    """The pixels of the chosen zone's border."""
    return np.array(page.rest().locator("#highlight").evaluate(
        """(canvas) => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
            const lit = d3.range(data.length / 4).filter((pixel) => data[4 * pixel + 3] > 200);
            return lit.map((pixel) => [pixel % canvas.width, Math.floor(pixel / canvas.width)]);
        }"""
    ))  # fmt: skip


@pytest.mark.parametrize("place", [(-17, 180), (90, 0)])
def test_a_zone_on_the_date_line_or_a_pole_is_framed_whole(show, world, place):
    number = world.cluster_near(*place)
    page = show(world, f"cluster={number}")
    assert 3 * KM_PER_DEGREE < page.metres_across() / 1000 < 15 * KM_PER_DEGREE
    width, height = np.ptp(_border(page), axis=0)
    assert width == pytest.approx(height, rel=0.2)
    assert 200 < height < 0.7 * page.locator("#map").bounding_box()["height"]
    page.click("#reset")
    assert page.metres_across() > 20_000_000

    # A zone that reaches the date line or the pole along its whole side has no border there.
    halves = shapely.MultiPolygon([shapely.box(west, -18.5, west + 1.5, -15.5) for west in (178.5, -180)])
    shape = shapely.box(-180, 88.5, 180, 90) if place[0] == 90 else halves
    zones = pa.table({"cluster": [number], "rows": [1], "geometry": [shape.wkb]})
    border = _border(show(render(world.summary, world.view, zones), f"cluster={number}"))
    away = np.hypot(*(border - border.mean(axis=0)).T)
    assert away.min() > 0.6 * away.max() > 60


def test_a_group_around_a_pole_fills_the_map(show, towns):
    page = show(towns, "group=Pole")
    assert 4 * KM_PER_DEGREE < page.metres_across() / 1000 < 9 * KM_PER_DEGREE and page.centre()[0] > 87
    page.mouse.click(*page.label(number := towns.cluster_near(90, 0)))
    assert page.text("#card h2") == f"Cluster {number}"


def test_the_reader_goes_to_a_position(show, world):
    page = show(world)
    for text, place in (("30.2, -80.1", (30.2, -80.1)), ("20°S 64°W", (-20, -64)), ("89.9 12", (89.9, 12))):
        page.fill("#go-to", text)
        page.keyboard.press("Enter")
        assert page.text("#card h2") == f"Cluster {world.cluster_near(*place)}"
        pin = page.rest().locator("#labels .pin").bounding_box()
        page.mouse.move(pin["x"] + pin["width"] / 2, pin["y"] + pin["height"])
        assert tuple(map(float, page.text("#position").split(","))) == pytest.approx(place, abs=0.2)
    page.fill("#go-to", "120, 30")
    page.keyboard.press("Enter")
    assert "latitude" in page.locator("#go-to").evaluate("(input) => input.validationMessage")


def test_the_scale_is_true_and_the_view_outlives_a_resize(show, towns):
    page = show(towns, "group=Oslo")
    (_, south), (_, north) = (page.label(towns.cluster_near(lat, 10)) for lat in (60, 60.2))
    per_pixel = page.metres_across() / page.locator("#map").bounding_box()["width"]
    assert (south - north) * per_pixel / 1000 == pytest.approx(0.2 * KM_PER_DEGREE, rel=0.15)
    page.click("#zoom-in")
    centre = page.centre()
    page.set_viewport_size({"width": 1000, "height": 900})
    assert page.centre() == centre
    assert page.metres_across() / page.locator("#map").bounding_box()["width"] == pytest.approx(per_pixel / 2, 0.02)


def test_keys_move_the_map_and_choose(show, towns):
    page = show(towns, "group=Oslo")
    (lat, lon), across = page.centre(), page.metres_across()
    page.focus("#go-to")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert page.text("#card h2") == f"Cluster {towns.cluster_near(60.1, 10.1)}"
    for key in ("ArrowUp", "ArrowLeft", "+"):
        page.keyboard.press(key)
    assert page.centre()[0] > lat and page.centre()[1] < lon and page.evaluate("scrollY") == 0
    assert page.metres_across() == pytest.approx(across / 2, 0.02)


def test_a_drag_paints_no_point_until_it_rests_and_a_plain_wheel_scrolls_the_page(show, world):
    page = show(world)
    (_, lon), across = page.centre(), page.metres_across()
    frames = page.evaluate(
        """async () => {
            const pen = document.getElementById("scene").getContext("2d"), moves = [];
            const send = (target, type, clientX) =>
                target.dispatchEvent(new MouseEvent(type, { clientX, clientY: 400, view: window, bubbles: true }));
            let painted = 0;
            pen.reset = () => (painted++, CanvasRenderingContext2D.prototype.reset.call(pen));
            send(document.getElementById("surface"), "mousedown", 300);
            for (let x = 305; x <= 400; x += 5) {
                send(window, "mousemove", x);
                await new Promise(requestAnimationFrame);
                moves.push(document.getElementById("sheet").style.transform);
            }
            send(window, "mouseup", 400);
            return [new Set(moves).size, painted];
        }"""
    )
    assert frames[0] > 15 and frames[1] < 5 and page.centre()[1] < lon - 20
    page.mouse.move(400, 400)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    assert (zoomed := page.metres_across()) < 0.8 * across and page.evaluate("scrollY") == 0
    page.mouse.wheel(0, 200)
    page.wait_for_function("() => scrollY > 0")
    assert page.metres_across() == pytest.approx(zoomed)


def test_on_a_phone_one_finger_scrolls_and_two_move_the_map(show, world):
    page = show(world, phone=True)
    touch, centre = page.context.new_cdp_session(page.page), page.centre()

    def swipe(*fingers):
        y = page.locator("#map").bounding_box()["y"] + 200
        for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
            points = [{"x": x, "y": y - 12 * step, "id": x} for x in fingers]
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    swipe(100, 200)
    assert (moved := page.centre())[0] < centre[0] - 10 and page.evaluate("scrollY") == 0
    swipe(150)
    page.wait_for_function("() => scrollY > 0")
    assert page.centre() == moved and page.is_visible("#position")


@pytest.mark.parametrize("name", ["towns", "topics", "cliques"])
def test_nothing_overflows_at_320_pixels(spark, show, request, name):
    page = show(request.getfixturevalue(name), phone=True)
    page.locator("#steps button").last.tap()
    page.locator("#list .rows th").first.tap()
    expect(page.locator("#card h2")).to_be_in_viewport()
    spilled = page.evaluate(
        """[...document.querySelectorAll("button, select, input, h1, code, #card")].filter((part) =>
            part.offsetWidth && !part.closest("#list") &&
            (part.scrollWidth > part.offsetWidth + 1 || part.getBoundingClientRect().right > 320)
        ).map((part) => part.outerHTML)"""
    )
    assert spilled == [] and page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.pixels()


@pytest.fixture
def tiles():
    """A tile server on loopback, with the paths that it was asked for. Its tiles are one red pixel."""
    red = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP4z8DwHwAFAAH/VscvDQAAAABJRU5ErkJggg=="
    asked = []

    class Tiles(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(404 if "missing" in self.path else 200)
            self.end_headers()
            self.wfile.write(b"" if "missing" in self.path else base64.b64decode(red))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Tiles) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}", asked
        server.shutdown()


def _red_share(page):
    """Of a screenshot, since a script may not read a canvas that holds another site's images."""
    image = Image.open(io.BytesIO(page.locator("#map").screenshot())).convert("RGB")
    red, green, blue = np.asarray(image, int).reshape(-1, 3).T
    return np.mean(red > np.maximum(green, blue) + 15)


def test_streets_come_only_when_asked_for_and_lie_in_the_right_place(show, towns, tiles):
    host, asked = tiles
    page = show(towns, "group=Oslo", allowed=[f"http://{host}/"])

    def switch_on(folder):
        page.fill("[name=address]", f"http://{host}/{folder}/{{z}}/{{x}}/{{y}}.png")
        assert f"contacts {host}" in page.text("#streets")
        page.click("#agree")

    page.click("#show-streets")
    assert "contacts tile.openstreetmap.org" in page.text("#streets") and not asked and page.is_hidden("#credit")
    switch_on("tiles")
    expect(page.locator("#credit")).to_have_text("© OpenStreetMap contributors")
    while _red_share(page) < 0.5:
        assert page.evaluate("performance.now()") < 30_000
    page.wait_for_load_state("networkidle")
    (lat, lon), (z, x, y) = page.centre(), np.array([re.findall(r"\d+", path) for path in asked], int).T
    assert len(set(z)) == 1 and len(asked) == len(set(asked)) < 40
    assert x.mean() + 0.5 == pytest.approx((lon + 180) / 360 * 2 ** z[0], abs=0.5)
    assert y.mean() + 0.5 == pytest.approx((1 - np.arcsinh(np.tan(np.radians(lat))) / np.pi) * 2 ** (z[0] - 1), abs=0.5)

    page.click("#show-streets")
    asked.clear()
    page.click("#zoom-in")
    assert page.rest().is_hidden("#tiles") and page.is_hidden("#credit") and not asked
    page.click("#show-streets")
    switch_on("missing")
    expect(page.locator("#credit")).to_contain_text(f"did not come from {host}")
