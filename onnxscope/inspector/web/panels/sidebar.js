// The left column: findings, features' sections, and the modules.

import { h, icon, replace } from "../dom.js";

/** @param {App} app */
export function sidebarPanel(app) {
  const element = h("div.sidebar");
  const folded = new Set();
  app.on("state", () => app.emitSoon("sidebar"));
  app.on("sidebar", () => {
    const sections = app.sidebar.entries.map((entry) => {
      const content = app.attempt(() => entry.render());
      if (!content) return null;
      const id = entry.id ?? entry.title;
      const ontoggle = (event) => (event.target.open ? folded.delete(id) : folded.add(id));
      const summary = h("summary", {}, icon("chevron"), entry.title);
      return h(
        "details.section",
        { open: !folded.has(id), "data-section": id, ontoggle },
        summary,
        content,
      );
    });
    const { scrollTop } = element;
    replace(element, sections);
    element.scrollTop = scrollTop;
  });
  return element;
}
