// Unpacks and links the inspector's modules. It is the widget's whole `_esm`, and a
// page's only plain script, so it imports nothing.

/** @param {string} packed Gzipped bytes, as base64. */
function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

async function link(packed) {
  const { scripts, styles } = await unpack(packed).json();
  const modules = {};
  const load = async (path) => {
    if (path in scripts && !modules[path]) {
      const text = `${scripts[path]}\n//# sourceURL=onnxscope/${path}`;
      const url = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
      (await import(url)).default(modules);
    }
    return modules[path];
  };
  const { mount } = await load("main.js");
  return { mount, styles, loadFeature: (name) => load(`features/${name}/index.js`) };
}

// Inspectors with the same code share it, and with it their layouts and plotly.
globalThis.onnxscopeCode ??= new Map();

async function show(element, packedCode, source) {
  try {
    const linked = globalThis.onnxscopeCode;
    if (!linked.has(packedCode)) linked.set(packedCode, link(packedCode));
    const { mount, ...code } = await linked.get(packedCode);
    return await mount(element, { ...code, ...source, unpack });
  } catch (error) {
    element.textContent = `The onnxscope inspector could not start: ${error}`;
    throw error;
  }
}

export function showPage(element, { isServed }) {
  const part = (name) => document.getElementById(`onnxscope-${name}`)?.textContent;
  return show(element, part("code"), { part, isServed });
}

// JupyterLab saves every widget that it has met, even from before a restart of the kernel. So a
// widget without a view keeps its large traits here instead. reruns.py does so for the kernel's copy.
const LARGE_TRAITS = ["_code", "_structure", "_state"];
globalThis.onnxscopeWidgets ??= new Map();

async function render({ model, el }) {
  const held = globalThis.onnxscopeWidgets.get(model.get("_id")) ?? { views: 0, traits: [] };
  globalThis.onnxscopeWidgets.set(model.get("_id"), held);
  for (const [name, value] of held.traits.splice(0)) model.set(name, model.get(name) || value);
  if (!model.get("_code")) {
    el.textContent = "Run this cell again to see the inspector.";
    return undefined;
  }
  held.views++;
  const start = () => show(el, model.get("_code"), { widget: model, restart });
  async function restart() {
    close();
    close = await start();
  }
  let close = await start();
  return () => {
    close();
    if (--held.views || !document.body.dataset.jpThemeName) return;
    held.traits = LARGE_TRAITS.map((name) => [name, model.get(name)]);
    for (const name of LARGE_TRAITS) model.set(name, "");
  };
}

export default { render };
