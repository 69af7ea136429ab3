// Search by name, op or regular expression. Hits are listed by module.

import { h, icon, nameText, replace } from "../dom.js";
import { briefType, count } from "../format.js";
import { familyOf } from "../graph/families.js";
import { ancestors, homeOf, typeOf } from "../model.js";

// More are listed as the list is scrolled, since thousands of rows would slow each key.
const PAGE = 40;

const indexes = new WeakMap();

/**
 * Each thing that can be found, in running order, with its names, and those as one lower-case text.
 * @param {Model} model
 */
function indexOf(model) {
  if (!indexes.has(model)) {
    const entry = (hit, home, ...names) => ({
      hit,
      place: home?.number ?? model.items.length,
      names: names.filter(Boolean),
      text: names.join(" ").toLowerCase(),
    });
    const items = model.items.filter((item) => item.parent && item.kind !== "group");
    // An input or an output is already found as an item.
    const tensors = model.tensors.filter(
      (tensor) => !tensor.readers.some((item) => item.kind === "output"),
    );
    const entries = [
      ...items.map((item) => entry(item, item, item.id, item.op?.type, scopedName(item))),
      ...tensors.map((tensor) => entry(tensor, homeOf(tensor), tensor.id, tensor.constantNode)),
    ];
    indexes.set(
      model,
      entries.sort((a, b) => a.place - b.place),
    );
  }
  return indexes.get(model);
}

/**
 * A node's name as it is drawn, where its id, such as `node_Softmax_178`, has no module in it.
 * @param {Item} item
 */
function scopedName(item) {
  if (!item.op || item.id.includes("/")) return undefined;
  const module = ancestors(item).findLast((outer) => outer.kind === "module");
  return `${module?.id ?? ""}${item.label ? `${item.label}/` : ""}${item.op.type}`;
}

/**
 * All the words as plain text; or else, if that finds nothing, a regular expression.
 * @param {Model} model
 */
export function search(model, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const plain = find(model, ({ text }) => words.every((word) => text.includes(word)));
  if (plain.length) {
    const wanted = words.join(" ");
    const isExact = (hit) =>
      hit.id.toLowerCase() === wanted || hit.op?.type.toLowerCase() === wanted;
    return [...plain.filter(isExact), ...plain.filter((hit) => !isExact(hit))];
  }
  try {
    const pattern = new RegExp(query.trim(), "i");
    return find(model, ({ names }) => names.some((name) => pattern.test(name)));
  } catch {
    return []; // It may be an expression that is still being typed.
  }
}

/** @param {Model} model */
function find(model, matches) {
  const found = new Set(
    indexOf(model)
      .filter(matches)
      .map(({ hit }) => hit),
  );
  // A tensor that is named after its node would double every hit.
  return [...found].filter((hit) => !hit.writers?.some((writer) => found.has(writer)));
}

/** @param {App} app */
export function searchBox(app) {
  let hits = [];
  let active = 0;
  let listed = PAGE;
  const list = h("div.popup.hits", {
    hidden: true,
    role: "listbox",
    onmousedown: (event) => event.preventDefault(),
    onscroll: () => {
      const { scrollTop, clientHeight, scrollHeight } = list;
      if (listed >= hits.length || scrollTop + 2 * clientHeight < scrollHeight) return;
      listed *= 2;
      render();
      list.scrollTop = scrollTop;
    },
  });
  const choose = (hit) => {
    list.hidden = true;
    app.select(hit);
    app.graph.element.focus({ preventScroll: true });
  };
  const render = () => {
    let module;
    const rows = hits.slice(0, listed).map((hit, at) => {
      const parent = hit.children ? hit.parent : homeOf(hit)?.parent;
      const heading =
        parent !== module && parent?.parent && h("div.hit-module", {}, nameText(parent.id));
      module = parent;
      const properties = {
        role: "option",
        "aria-selected": String(at === active),
        onclick: () => choose(hit),
      };
      const kind = hit.op?.type ?? (hit.children ? hit.kind : briefType(typeOf(hit)) || "tensor");
      const dot = h("span.dot", { "data-family": hit.op && familyOf(hit.op) });
      return [
        heading,
        h("div.entry", properties, dot, nameText(hit.id), h("span.muted", {}, kind)),
      ];
    });
    replace(
      list,
      h("div.hit-count", {}, hits.length ? count(hits.length, "hit") : "Nothing found"),
      rows,
    );
    list.hidden = !input.value.trim();
    const row = list.querySelector('[aria-selected="true"]');
    if (row) list.scrollTop = row.offsetTop - list.clientHeight / 2;
  };
  const update = () => {
    hits = input.value.trim() ? search(app.model, input.value) : [];
    [active, listed] = [0, PAGE];
    render();
  };
  const onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step && hits.length) {
      event.preventDefault();
      // Up from the first goes to the last that is listed.
      active =
        active + step < 0 ? Math.min(listed, hits.length) - 1 : (active + step) % hits.length;
      if (active >= listed) listed *= 2;
      render();
    } else if (event.key === "Enter" && hits.length) choose(hits[active]);
    else if (event.key === "Escape") app.graph.element.focus({ preventScroll: true });
  };
  const input = h("input", {
    type: "search",
    placeholder: "Name, op or regex",
    "aria-label": "Search",
    spellcheck: "false",
    oninput: update,
    onfocus: render,
    onblur: () => list.setAttribute("hidden", ""),
    onkeydown,
  });
  app.on("search", () => [input.focus(), input.select()]);
  return h("div.search", {}, icon("search"), input, list);
}
