"""Drives the inspector in Chromium, as an offline page or wired to a widget in this process."""

import base64
import re

from playwright.sync_api import expect

from onnxscope.inspector.packing import loader_source

# Every wait ends as soon as its condition holds, so only a failing test takes this long.
PATIENCE_MS = 90_000
OUTSIDE = re.compile(r"^(?!http://127\.0\.0\.1[:/]|file:|blob:|data:)")
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

# The part of a Jupyter widget's model that the inspector uses.
_LIVE_PAGE = """async ([source, traits]) => {
    const listeners = new Map();
    const emit = (event, ...args) => listeners.get(event)?.(...args);
    const bytes = (text) => new DataView(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
    const exchange = async (message) => {
        const { changed, replies } = await window.python(message);
        for (const [name, value] of Object.entries(changed)) {
            traits[name] = value;
            emit(`change:${name}`);
        }
        for (const [reply, buffers] of replies) emit("msg:custom", reply, buffers.map(bytes));
    };
    window.receive = () => exchange({});
    const model = {
        get: (name) => traits[name],
        set: (name, value) => { traits[name] = value; },
        save_changes: () => exchange({ selection: traits.selection }),
        send: (request) => exchange({ request }),
        on: (event, listener) => listeners.set(event, listener),
        off: (event) => listeners.delete(event),
    };
    const url = URL.createObjectURL(new Blob([source], { type: "text/javascript" }));
    await (await import(url)).default.render({ model, el: document.querySelector("#cell") });
}"""

_HAS_SHAPES = "!app.state.features.shapes || app.overlays.entries.some(({ id }) => id === 'shapes')"
# The item is found and measured in one turn, since a new drawing replaces its element.
_IS_IN_VIEW = """(root, id) => {
    const [box, view] = [`.item[data-id="${CSS.escape(id)}"]`, ".graph"].map(
        (selector) => root.querySelector(selector).getBoundingClientRect());
    return view.left <= box.left && box.right <= view.right
        && view.top <= box.top && box.bottom <= view.bottom;
}"""


class Screen:
    """One inspector in a page. `root` is its element, and `widget` its Python side, if any."""

    def __init__(self, page, root=None, widget=None, *, waits_for_shapes=True):
        self.page, self.widget = page, widget
        self.root = root or page.locator(".onnxscope")
        expect(self.root).to_have_attribute("data-ready", "true")
        # Inferred shapes come after the first paint, and their labels may have it all drawn again.
        if waits_for_shapes:
            self.wait_for(_HAS_SHAPES)

    def __call__(self, selector, **options):
        return self.root.locator(selector, **options)

    def app(self, expression, argument=None):
        """Evaluate JavaScript in which `app` and `argument` are defined."""
        return self.root.evaluate(f"({{ app }}, argument) => {expression}", argument)

    def wait_for(self, condition, argument=None):
        """Wait until JavaScript like that of `app` is true."""
        script = f"([{{ app }}, argument]) => {condition}"
        self.page.wait_for_function(script, arg=[self.root.element_handle(), argument])

    def item(self, id):
        """A node, module, input or output in the graph."""
        quoted = id.replace("\\", "\\\\").replace('"', '\\"')
        return self(f'.item[data-id="{quoted}"]')

    def click(self, id):
        self.item(id).click(position={"x": 24, "y": 14})

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def search(self, query):
        self(".search input").fill(query)
        self(".search input").press("Enter")

    def show_values(self, address, view):
        self.app("app.valuePanel.show(argument[0], { view: argument[1] })", [address, view])

    def cell_place(self, row, column):
        """Where a cell of the first heatmap is in the page."""
        box = self(".nsewdrag").first.bounding_box()
        script = "({ layout }) => [...layout.xaxis.range, ...layout.yaxis.range]"
        left, right, bottom, top = self(".plot").first.evaluate(script)
        return (
            box["x"] + box["width"] * (column - left) / (right - left),
            box["y"] + box["height"] * (row - top) / (bottom - top),
        )

    def hover_cell(self, row, column):
        self.page.mouse.move(*self.cell_place(row, column))

    def receive(self):
        """Deliver what Python has changed since the page last spoke to it."""
        self.page.evaluate("window.receive()")

    def is_in_view(self, id):
        expect(self.item(id)).to_be_attached()
        return self.root.evaluate(_IS_IN_VIEW, id)


def watch(page, problems):
    """Collect console errors and outside requests, and let none of the latter through."""

    def refuse(route):
        problems.append(f"outside request: {route.request.url}")
        route.abort()

    def note(line):
        if line.type == "error":
            problems.append(f"{line.text} ({line.location['url']})")

    page.set_default_timeout(PATIENCE_MS)
    page.route(OUTSIDE, refuse)
    page.on("pageerror", lambda error: problems.append(error.stack or error.message))
    page.on("console", note)


def connect(page, widget):
    """Show a widget in a blank page, with messages passed as a kernel would pass them."""
    names = ("selection", "height", "_code", "_structure", "_state")
    changed, replies = {}, []
    widget.observe(lambda change: changed.update({change.name: change.new}), names)
    widget.send = lambda reply, buffers: replies.append(
        [reply, [base64.b64encode(buffer).decode() for buffer in buffers]]
    )

    def python(message):
        if "selection" in message:
            widget.selection = message["selection"]
            changed.pop("selection", None)
        if "request" in message:
            widget._handle_custom_msg(message["request"], [])
        answer = {"changed": dict(changed), "replies": list(replies)}
        changed.clear()
        replies.clear()
        return answer

    page.expose_function("python", python)
    page.set_content("<body style='margin: 0; height: 300vh'><div id='cell'></div>")
    page.evaluate(_LIVE_PAGE, [loader_source(), {name: getattr(widget, name) for name in names}])
    return Screen(page, widget=widget)
