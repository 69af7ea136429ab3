// A tensor's shapes on its edge and in the node panel. Clicking a dim lights the way to its origin.

import { h } from "../../dom.js";
import { briefType } from "../../format.js";
import { typeOf } from "../../model.js";
import { NO_RANK, originText, toneOf } from "./inferred.js";

/**
 * @param {App} app
 * @param {Tensor} tensor
 */
function lightOrigins(app, inferred, tensor, symbols) {
  const names = symbols.length ? symbols.map((symbol) => symbol.name) : [NO_RANK];
  const paths = names.map((name) => inferred.pathTo(tensor, name));
  const [start] = paths[0];
  // Several inputs may share a dim. Name the one that this path starts from.
  const reached = (symbol, at) => {
    const [id] = paths[at];
    const axis = app.model.tensor(id).inferred?.shape?.indexOf(symbol.name) ?? -1;
    const isInput = symbol.origin === "input" && app.model.tensor(id).kind === "input";
    if (isInput && axis < 0) return `${symbol.name} comes from ${id}`;
    return originText(isInput ? { ...symbol, tensor: id, axis } : symbol);
  };
  app.light({
    tensors: paths.flat(),
    focus: app.model.tensor(start).writers[0]?.id,
    tone: symbols.length ? toneOf(symbols[0]) : "warning",
    label: symbols.length ? symbols.map(reached).join("; ") : `The rank is lost at ${start}`,
  });
}

/**
 * @param {App} app
 * @param {Tensor} tensor
 */
export function edgeLabel(app, inferred, tensor, showsObserved) {
  const type = inferred.typeOf(tensor);
  if (!type || type.kind || tensor.isStored) return null;
  const symbols = inferred.symbolsIn(type.shape ?? []);
  const observed = showsObserved && tensor.observed;
  const lines = [
    ["declared", tensor.declared],
    ["inferred", type],
    ["observed", tensor.observed],
  ].filter(([, known]) => known);
  const title = lines.map(([how, known]) => `${how}: ${known.text}`).join("\n");
  if (type.shape && !symbols.length) return { text: briefType(observed || type), title };
  const short = (dim) => inferred.short.get(dim);
  const dims = type.shape?.map((dim) => short(dim)?.text ?? dim);
  const aliased = observed ? [] : (type.shape ?? []).filter((dim) => short(dim)?.isAlias);
  const text = dims ? briefType({ ...type, shape: dims }) : `${type.dtype ?? ""} rank?`.trim();
  const tone = symbols.length ? toneOf(symbols[0]) : "warning";
  return {
    text: observed ? briefType(observed) : text,
    tone: observed ? undefined : tone,
    title,
    aliases: aliased.map((dim) => [short(dim).text, dim]),
    onClick: () => lightOrigins(app, inferred, tensor, symbols),
  };
}

/**
 * @param {App} app
 * @param {Tensor} tensor
 */
export function tensorRows(app, inferred, tensor) {
  const type = inferred.typeOf(tensor);
  if (!type || tensor.isStored) return [];
  const { declared } = tensor;
  // The card's first line has the best known type. A row is for one that says something else.
  const isNews = (other) => other.text !== typeOf(tensor)?.text;
  const wrong = tensor.isMisdeclared && h("span.tag", { "data-tone": "warning" }, "wrong");
  const line = (...parts) => h("span.shape-text", {}, parts);
  return [
    [
      "declared",
      declared &&
        isNews(declared) &&
        declared.text !== type.text &&
        line(declared.text, " ", wrong),
    ],
    ["inferred", isNews(type) && line(linkedType(app, inferred, tensor))],
  ];
}

/**
 * The card's first line, with its dims as links, if inference is the best that is known.
 * @param {App} app
 * @param {Tensor} tensor
 */
export function tensorType(app, inferred, tensor) {
  const isInferred = !tensor.isStored && typeOf(tensor) && typeOf(tensor) === tensor.inferred;
  return isInferred && linkedType(app, inferred, tensor);
}

/**
 * @param {App} app
 * @param {Tensor} tensor
 */
function linkedType(app, inferred, tensor) {
  const type = inferred.typeOf(tensor);
  if (type.kind) return type.text;
  const button = (text, symbols) =>
    h(
      "button.open-dim",
      {
        "data-tone": symbols.length ? toneOf(symbols[0]) : "warning",
        title: symbols.length ? "Light where it comes from" : "Light where the rank was lost",
        onclick: () => lightOrigins(app, inferred, tensor, symbols),
      },
      text,
    );
  // A line breaks between dims, and never between a dim and its bracket or comma.
  const dims = type.shape?.map((dim, axis, { length }) => [
    axis > 0 && " ",
    h(
      "span.dim",
      {},
      axis === 0 && "[",
      typeof dim === "string" ? button(dim, inferred.symbolsIn([dim])) : String(dim),
      axis < length - 1 ? "," : "]",
    ),
  ]);
  const shape = dims ? (dims.length ? dims : "[]") : button("rank unknown", []);
  return [`${type.dtype ?? "?"} `, shape];
}
